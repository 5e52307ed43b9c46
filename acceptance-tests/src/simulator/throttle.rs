//! ARM's token buckets, with the sizes and rates in Microsoft's documentation.

use tokio::time::Instant;

pub(super) struct Throttle {
    reads: Bucket,
    writes: Bucket,
    deletes: Bucket,
}

struct Bucket {
    size: f64,
    per_second: f64,
    /// How many tokens were missing, and when.
    used: Option<(f64, Instant)>,
}

impl Default for Throttle {
    fn default() -> Self {
        let bucket = |size, per_second| Bucket { size, per_second, used: None };
        Self { reads: bucket(250.0, 25.0), writes: bucket(200.0, 10.0), deletes: bucket(200.0, 10.0) }
    }
}

impl Throttle {
    /// Takes a token, if there is one.
    pub fn admits(&mut self, method: &str) -> bool {
        let bucket = match method {
            "GET" => &mut self.reads,
            "DELETE" => &mut self.deletes,
            _ => &mut self.writes,
        };
        let used =
            bucket.used.map_or(0.0, |(used, at)| (used - at.elapsed().as_secs_f64() * bucket.per_second).max(0.0));
        let admitted = used + 1.0 <= bucket.size;
        bucket.used = Some((if admitted { used + 1.0 } else { used }, Instant::now()));
        admitted
    }
}
