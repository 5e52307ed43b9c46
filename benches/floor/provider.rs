//! A provider that does nothing. A plan with it is the floor of the benchmarks: what Terraform costs by itself.

use async_trait::async_trait;
use sluice::model;
use sluice::plugin::{self, Call, Provider, Registry, Resource, Result, optional};

model! {
    pub struct Nothing {
        /// It has no effect.
        note: String = optional(),
    }
}

struct Floor;

impl Provider for Floor {
    const DOC: &str = "Does nothing.";
    type Config = Nothing;

    fn configure(_: Nothing) -> Self {
        Self
    }
}

#[async_trait]
impl Resource<Floor> for Nothing {
    const NAME: &str = "floor_nothing";
    const DOC: &str = "Does nothing.";
    type Model = Self;

    async fn apply(_: &mut Call<Floor>, _: Option<Self>, planned: Self, _: Self) -> Result<Self> {
        Ok(planned)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    plugin::serve(Registry::<Floor>::default().resource::<Nothing>()).await?;
    // The plugin's own tasks would keep the runtime from ending.
    std::process::exit(0)
}
