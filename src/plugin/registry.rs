//! The list of what a provider offers. This is where typed models meet untyped values.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use async_trait::async_trait;
use serde_json::Value as Json;

use super::{Action, Call, DataSource, Diagnostic, Function, List, Path, Plan, Private, Provider, Resource};
use super::{Result, Shape, Typed, Value, plan};

/// What every kind of thing has: a schema, and checks that span attributes.
pub(super) struct Entry<T> {
    pub doc: &'static str,
    pub version: i64,
    pub shape: Shape,
    pub validate: fn(Value) -> Result<Vec<Diagnostic>>,
    pub calls: T,
}

pub(super) type Entries<T> = BTreeMap<&'static str, Entry<T>>;

pub(super) struct FunctionCalls {
    pub output: Shape,
    pub call: fn(Value) -> Result<Value>,
}

pub struct Registry<P> {
    pub(super) resources: Entries<Box<dyn ResourceCalls<P>>>,
    pub(super) data_sources: Entries<Box<dyn DataSourceCalls<P>>>,
    pub(super) lists: Entries<Box<dyn ListCalls<P>>>,
    pub(super) actions: Entries<Box<dyn ActionCalls<P>>>,
    pub(super) functions: Entries<FunctionCalls>,
}

impl<P> Default for Registry<P> {
    fn default() -> Self {
        Self {
            resources: Entries::new(),
            data_sources: Entries::new(),
            lists: Entries::new(),
            actions: Entries::new(),
            functions: Entries::new(),
        }
    }
}

impl<P: Provider> Registry<P> {
    pub fn resource<R: Resource<P>>(mut self) -> Self {
        let validate = |config| Ok(R::validate(&Typed::decode(config)?));
        let calls: Box<dyn ResourceCalls<P>> = Box::new(Erased::<R>(PhantomData));
        self.resources
            .insert(R::NAME, Entry { doc: R::DOC, version: R::VERSION, shape: R::Model::shape(), validate, calls });
        self
    }

    pub fn data_source<D: DataSource<P>>(mut self) -> Self {
        let validate = |config| Ok(D::validate(&Typed::decode(config)?));
        let calls: Box<dyn DataSourceCalls<P>> = Box::new(Erased::<D>(PhantomData));
        self.data_sources.insert(D::NAME, Entry { doc: D::DOC, version: 0, shape: D::Model::shape(), validate, calls });
        self
    }

    /// The resource must be registered too.
    pub fn list<L: List<P>>(mut self) -> Self {
        let (validate, calls) = (|_| Ok(Vec::new()), Box::new(Erased::<L>(PhantomData)));
        self.lists.insert(L::NAME, Entry { doc: L::LIST_DOC, version: 0, shape: L::Filter::shape(), validate, calls });
        self
    }

    pub fn action<A: Action<P>>(mut self) -> Self {
        let validate = |config| Ok(A::validate(&Typed::decode(config)?));
        let calls: Box<dyn ActionCalls<P>> = Box::new(Erased::<A>(PhantomData));
        self.actions.insert(A::NAME, Entry { doc: A::DOC, version: 0, shape: A::Model::shape(), validate, calls });
        self
    }

    pub fn function<F: Function>(mut self) -> Self {
        let calls = FunctionCalls {
            output: F::Output::shape(),
            call: |arguments| F::call(Typed::decode(arguments)?).map(Typed::encode),
        };
        let shape = F::Arguments::shape();
        self.functions.insert(F::NAME, Entry { doc: F::DOC, version: 0, shape, validate: |_| Ok(Vec::new()), calls });
        self
    }
}

struct Erased<T>(PhantomData<fn() -> T>);

fn nullable<M: Typed>(value: Value) -> Result<Option<M>> {
    (!value.is_null()).then(|| M::decode(value)).transpose()
}

/// A null `config` or `planned` means destroy.
#[async_trait]
pub(super) trait ResourceCalls<P>: Send + Sync {
    fn upgrade(&self, version: i64, state: Json) -> Result<Json>;
    fn identity_parts(&self) -> &'static [(&'static str, &'static str)];
    fn identity(&self, state: &Value) -> Option<Vec<String>>;
    fn id_of(&self, identity: &[String]) -> String;
    fn import(&self, id: &str, private: &mut Private) -> Result<Value>;
    fn move_from(&self, source_type: &str, state: &Json, private: &mut Private) -> Result<Value>;
    async fn read(&self, call: &mut Call<P>, state: Value) -> Result<Value>;
    async fn plan(&self, call: &mut Call<P>, prior: Value, config: Value) -> Result<(Value, Vec<Path>)>;
    async fn apply(&self, call: &mut Call<P>, prior: Value, planned: Value, config: Value) -> Result<Value>;
}

#[async_trait]
impl<P: Provider, R: Resource<P>> ResourceCalls<P> for Erased<R> {
    fn upgrade(&self, version: i64, state: Json) -> Result<Json> {
        R::upgrade(version, state)
    }

    fn identity_parts(&self) -> &'static [(&'static str, &'static str)] {
        R::IDENTITY
    }

    fn identity(&self, state: &Value) -> Option<Vec<String>> {
        R::identity(&nullable(Some(state).filter(|_| !R::IDENTITY.is_empty())?.clone()).ok()??)
    }

    fn id_of(&self, identity: &[String]) -> String {
        R::id_of(identity)
    }

    fn import(&self, id: &str, private: &mut Private) -> Result<Value> {
        R::import(id, private).map(Typed::encode)
    }

    fn move_from(&self, source_type: &str, state: &Json, private: &mut Private) -> Result<Value> {
        R::move_from(source_type, state, private).map(Typed::encode)
    }

    async fn read(&self, call: &mut Call<P>, state: Value) -> Result<Value> {
        Ok(R::read(call, Typed::decode(state)?).await?.map_or(Value::Null, Typed::encode))
    }

    async fn plan(&self, call: &mut Call<P>, prior: Value, config: Value) -> Result<(Value, Vec<Path>)> {
        if config.is_null() {
            if let Some(prior) = nullable(prior)? {
                R::plan_destroy(call, &prior).await?;
            }
            return Ok((Value::Null, Vec::new()));
        }
        let planned = Typed::decode(plan::propose(&R::Model::shape(), &prior, &config))?;
        let mut plan = Plan { prior: nullable(prior)?, config: Typed::decode(config)?, planned, replace: Vec::new() };
        R::plan(call, &mut plan).await?;
        Ok((plan.planned.encode(), plan.replace))
    }

    async fn apply(&self, call: &mut Call<P>, prior: Value, planned: Value, config: Value) -> Result<Value> {
        match nullable(planned)? {
            None => R::delete(call, Typed::decode(prior)?).await.map(|()| Value::Null),
            Some(planned) => R::apply(call, nullable(prior)?, planned, Typed::decode(config)?).await.map(Typed::encode),
        }
    }
}

#[async_trait]
pub(super) trait DataSourceCalls<P>: Send + Sync {
    async fn read(&self, call: &mut Call<P>, config: Value) -> Result<Value>;
}

#[async_trait]
impl<P: Provider, D: DataSource<P>> DataSourceCalls<P> for Erased<D> {
    async fn read(&self, call: &mut Call<P>, config: Value) -> Result<Value> {
        D::read(call, Typed::decode(config)?).await.map(Typed::encode)
    }
}

#[async_trait]
pub(super) trait ListCalls<P>: Send + Sync {
    async fn list(
        &self,
        call: &mut Call<P>,
        filter: Value,
        limit: usize,
        in_full: bool,
    ) -> Result<Vec<(String, Value)>>;
}

#[async_trait]
impl<P: Provider, L: List<P>> ListCalls<P> for Erased<L> {
    async fn list(
        &self,
        call: &mut Call<P>,
        filter: Value,
        limit: usize,
        in_full: bool,
    ) -> Result<Vec<(String, Value)>> {
        let filter = Typed::decode(if filter.is_null() { Value::Map(Default::default()) } else { filter })?;
        Ok(L::list(call, filter, limit, in_full)
            .await?
            .into_iter()
            .map(|(name, state)| (name, state.encode()))
            .collect())
    }
}

#[async_trait]
pub(super) trait ActionCalls<P>: Send + Sync {
    async fn plan(&self, call: &mut Call<P>, config: Value) -> Result<()>;
    async fn invoke(&self, call: &mut Call<P>, config: Value) -> Result<()>;
}

#[async_trait]
impl<P: Provider, A: Action<P>> ActionCalls<P> for Erased<A> {
    async fn plan(&self, call: &mut Call<P>, config: Value) -> Result<()> {
        A::plan(call, Typed::decode(config)?).await
    }

    async fn invoke(&self, call: &mut Call<P>, config: Value) -> Result<()> {
        A::invoke(call, Typed::decode(config)?).await
    }
}
