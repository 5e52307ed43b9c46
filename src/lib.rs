pub mod catalog;
pub mod consul;
pub mod events;
pub mod journal;
pub mod azure;
pub mod plugin;
pub mod settings;
pub mod stream_analytics;
pub mod text;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0x51_01ce);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
