//! A model test: random registrations, flaps, lost writes and racing writers, against the five invariants.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use async_trait::async_trait;
use proptest::prelude::*;

use super::admin::Export;
use super::preview::{Preview, Question};
use super::*;
use crate::consul::{Operation, Pair, Scope};
use crate::services::entry::{Change, Kind, Origin};
use crate::services::history::Granularity;
use crate::services::instance::{Instance, Services, sample};
use crate::services::selector::{Listing, Names, Observation, Selector};
use crate::services::view::View;

#[derive(Default)]
struct Keys {
    pairs: BTreeMap<String, Pair>,
    index: u64,
    bytes_read: usize,
    bytes_written: usize,
    lose_next_answer: bool,
}

#[derive(Default)]
struct Memory(Mutex<Keys>);

/// Each call yields first, so that writers that are joined interleave.
#[async_trait]
impl Store for Memory {
    async fn read(&self, key: &str, recurse: bool) -> Result<Vec<Pair>, consul::Error> {
        tokio::task::yield_now().await;
        let mut keys = self.0.lock().unwrap();
        let found: Vec<_> = keys
            .pairs
            .values()
            .filter(|pair| pair.key == key || (recurse && pair.key.starts_with(key)))
            .cloned()
            .collect();
        keys.bytes_read += found.iter().map(|pair| pair.value.len()).sum::<usize>();
        Ok(found)
    }

    async fn children(&self, prefix: &str) -> Result<Vec<String>, consul::Error> {
        Ok(self.read(prefix, true).await?.into_iter().map(|pair| pair.key).collect())
    }

    async fn transact(&self, operations: Vec<Operation>) -> Result<Option<u64>, consul::Error> {
        tokio::task::yield_now().await;
        let mut keys = self.0.lock().unwrap();
        let stale = |operation: &Operation| matches!(operation, Operation::Swap(key, _, index) if keys.pairs.get(key).map_or(0, |pair| pair.index) != *index);
        if operations.iter().any(stale) {
            return Ok(None);
        }
        keys.index += 1;
        for operation in operations {
            match operation {
                Operation::Set(key, value) | Operation::Swap(key, value, _) => {
                    keys.bytes_written += value.len();
                    let pair = Pair { key: key.clone(), value, index: keys.index };
                    keys.pairs.insert(key, pair);
                }
                Operation::DeleteTree(prefix) => keys.pairs.retain(|key, _| !key.starts_with(&prefix)),
            }
        }
        if std::mem::take(&mut keys.lose_next_answer) {
            Err(consul::Error::NoAnswer("lost".into()))
        } else {
            Ok(Some(keys.index))
        }
    }
}

struct World {
    store: Arc<Memory>,
    journal: Journal,
    catalog: BTreeMap<String, Instance>,
    index: u64,
    selected: Vec<String>,
    now: u64,
}

fn view(event: Kind) -> View {
    View { event: Some(event), ..View::default() }
}

impl World {
    fn new() -> Self {
        let store = Arc::new(Memory::default());
        Self {
            journal: Journal::new(store.clone(), "j"),
            store,
            catalog: BTreeMap::new(),
            index: 1,
            selected: vec!["a".into(), "b".into()],
            now: 1000,
        }
    }

    /// The service is the id's first letter.
    fn register(&mut self, id: &str) {
        self.index += 1;
        self.catalog.entry(id.into()).or_insert(sample(&id[..1], id, self.index));
    }

    fn deregister(&mut self, id: &str) {
        self.index += 1;
        self.catalog.remove(id);
    }

    fn look(&self) -> Observation {
        let listing = |name: &String| {
            let selected = self
                .catalog
                .values()
                .filter(|instance| instance.name == *name)
                .map(|instance| Arc::new(instance.clone()));
            (name.clone(), Listing { index: self.index, selected: selected.collect(), unfiltered: Vec::new() })
        };
        let scope = Scope { datacenter: Some("dc1".into()), ..Scope::default() };
        Observation {
            scope,
            index: self.index,
            services: self.selected.iter().map(listing).collect(),
            ..Observation::default()
        }
    }

    async fn ask(&self, question: &Question) -> Result<Preview, Error> {
        let (loaded, seen) = (self.journal.load().await?, self.look());
        let (changes, _) = loaded.changes(&seen, &Selector::of(Names::Listed(self.selected.clone())), None, false)?;
        self.journal.preview(loaded, &seen, changes, question, self.now).await
    }

    async fn plan(&self, view: View) -> Preview {
        self.ask(&Question { view, ..Question::default() }).await.unwrap()
    }

    async fn apply(&self) -> Witness {
        self.journal.record(&self.plan(View::default()).await.checkpoint, self.now).await.unwrap().0.witness()
    }

    async fn keys(&self, view: View) -> Vec<String> {
        self.plan(view).await.services.into_keys().map(|key| key.replace(".n1.dc1", "")).collect()
    }

    /// What the journal alone holds.
    async fn recorded(&self, view: View) -> Services {
        let (past, entries) = self.journal.history(&self.journal.head().await.unwrap().head).await.unwrap();
        view.elements(&past.events(&entries, view.granularity), self.now)
    }
}

#[derive(Clone, Debug)]
enum Step {
    Register(String),
    Deregister(String),
    Flap(String),
    FailCheck(String),
    Retag(String),
    Select(Vec<String>),
    SavePlan,
    /// Applies saved plans side by side; the first write may lose its answer.
    ApplySaved(Vec<prop::sample::Index>, bool),
    Apply,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let id = || "[ab][123]";
    let step = prop_oneof![
        3 => id().prop_map(Step::Register),
        2 => id().prop_map(Step::Deregister),
        1 => id().prop_map(Step::Flap),
        1 => id().prop_map(Step::FailCheck),
        1 => id().prop_map(Step::Retag),
        1 => prop::sample::subsequence(vec!["a".to_string(), "b".into()], 1..=2).prop_map(Step::Select),
        3 => Just(Step::SavePlan),
        2 => (prop::collection::vec(any::<prop::sample::Index>(), 1..4), prop::bool::weighted(0.2)).prop_map(|(which, lose)| Step::ApplySaved(which, lose)),
        1 => Just(Step::Apply),
    ];
    prop::collection::vec(step, 1..40)
}

fn views() -> [View; 4] {
    let whole = |event| View { granularity: Granularity::Service, ..view(event) };
    [view(Kind::Register), view(Kind::Deregister), whole(Kind::Register), whole(Kind::Deregister)]
}

fn holds(later: &Services, earlier: &Services) -> bool {
    earlier.iter().all(|(key, instance)| later.get(key) == Some(instance))
}

async fn run(steps: Vec<Step>) {
    let (mut world, mut saved, mut before) = (World::new(), Vec::new(), <[Services; 4]>::default());
    let lives =
        |services: &Services| Vec::from_iter(services.values().map(|instance| (instance.id.clone(), instance.created)));
    for step in steps.into_iter().chain([Step::Select(vec!["a".into(), "b".into()]), Step::Apply]) {
        let mut given = Vec::new();
        match &step {
            Step::Register(id) => world.register(id),
            Step::Deregister(id) => world.deregister(id),
            Step::Flap(id) => [World::deregister, World::register].iter().for_each(|act| act(&mut world, id)),
            Step::FailCheck(id) => {
                _ = world.catalog.entry(id.clone()).and_modify(|instance| instance.status = "critical".into())
            }
            Step::Retag(id) => {
                _ = world.catalog.entry(id.clone()).and_modify(|instance| instance.tags.push("t".into()))
            }
            Step::Select(names) => world.selected = names.clone(),
            Step::SavePlan => {
                let index = world.store.0.lock().unwrap().index;
                saved.push(futures::future::join_all(views().map(|view| world.plan(view))).await);
                assert_eq!(world.store.0.lock().unwrap().index, index, "5: a plan writes nothing");
            }
            Step::ApplySaved(which, lose) if !saved.is_empty() => {
                world.store.0.lock().unwrap().lose_next_answer = *lose;
                let plans = Vec::from_iter(which.iter().map(|index| index.get(&saved)));
                let outcomes =
                    futures::future::join_all(plans.iter().map(|plan| world.journal.record(&plan[0].checkpoint, 0)))
                        .await;
                world.store.0.lock().unwrap().lose_next_answer = false;
                for (plan, outcome) in plans.into_iter().zip(outcomes) {
                    match outcome {
                        Ok(_) => given.push(plan),
                        Err(error) => assert!(matches!(error, Error::Stale(_) | Error::Consul(_)), "{error}"),
                    }
                }
            }
            Step::ApplySaved(..) => {}
            Step::Apply => {
                let checkpoint = world.plan(View::default()).await.checkpoint;
                world.apply().await;
                let index = world.store.0.lock().unwrap().index;
                world.apply().await;
                assert_eq!(world.store.0.lock().unwrap().index, index, "5: a second apply changes nothing");
                assert_eq!(world.plan(View::default()).await.checkpoint, checkpoint, "5: the checkpoint stays");
                let registered = lives(&world.recorded(view(Kind::Register)).await);
                assert!(
                    world.look().instances().all(|seen| registered.contains(&(seen.id.clone(), seen.created))),
                    "2: none lost"
                );
            }
        }

        for (number, view) in views().into_iter().enumerate() {
            let now = world.recorded(view).await;
            assert!(holds(&now, &before[number]), "1: elements never change or leave");
            assert!(
                given.iter().all(|plan| holds(&now, &plan[number].services)),
                "2: what modules were given is recorded"
            );
            before[number] = now;
        }
        let (registered, deregistered) = (lives(&before[0]), lives(&before[1]));
        assert!(
            [&registered, &deregistered].iter().all(|all| BTreeSet::from_iter(*all).len() == all.len()),
            "2: none doubled"
        );
        let is_there =
            |(id, created): &(String, u64)| world.catalog.get(id).is_some_and(|instance| instance.created == *created);
        assert!(!deregistered.iter().any(is_there), "3: only what has left is deregistered");
        if matches!(step, Step::Apply) && world.selected.len() == 2 {
            assert!(
                registered.iter().all(|life| is_there(life) || deregistered.contains(life)),
                "2: no deregistration lost"
            );
        }
    }

    let (witness, whole) = (world.apply().await, world.store.0.lock().unwrap().pairs.clone());
    for (key, cut) in whole.keys().flat_map(|key| [(key, false), (key, true)]) {
        let mut pairs = whole.clone();
        if cut {
            pairs.get_mut(key).unwrap().value.pop();
        } else {
            pairs.remove(key);
        }
        world.store.0.lock().unwrap().pairs = pairs;
        let plan = async {
            world
                .ask(&Question { view: view(Kind::Register), ..Question::default() })
                .await
                .and(world.journal.verify(&world.journal.head().await?, &witness).await)
        };
        assert!(matches!(plan.await, Err(Error::Damaged(_) | Error::Lost(_))), "4: losing {key} stops the plan");
    }
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn the_five_invariants_hold(steps in steps()) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(run(steps));
    }
}

/// a1 is there from the start and flaps; a2 comes and goes while a1 is there; b1 comes late.
async fn story() -> World {
    let mut world = World::new();
    for event in ["+a1", "+a2", "-a2", "-a1", "+a1", "+b1"] {
        if let Some(id) = event.strip_prefix('+') {
            world.register(id)
        } else {
            world.deregister(&event[1..])
        }
        world.now += 100;
        world.apply().await;
    }
    world
}

#[tokio::test]
async fn each_choice_gives_its_own_map() {
    let (world, register) = (story().await, || view(Kind::Register));
    assert_eq!(world.keys(register()).await, ["a1", "a1#2", "a2", "b1"]);
    assert_eq!(world.keys(view(Kind::Deregister)).await, ["a1", "a2"]);
    assert_eq!(world.keys(View { once: true, ..register() }).await, ["a1", "a2", "b1"]);
    assert_eq!(world.keys(View { skip_initial: true, ..register() }).await, ["a1#2", "a2", "b1"]);
    assert_eq!(world.keys(View { granularity: Granularity::Service, ..register() }).await, ["a", "a#2", "b"]);
    assert_eq!(world.keys(View { retain: Some(250), ..register() }).await, ["a1", "a1#2", "b1"]);
    assert_eq!(world.keys(View { retain: Some(0), ..register() }).await, ["a1#2", "b1"]);
    assert_eq!(world.keys(View { min_age: 50, ..View::default() }).await, ["a1"]);
}

#[tokio::test]
async fn an_acknowledgement_does_not_cover_what_min_age_holds_back() {
    let question =
        Question { view: View { min_age: 50, ..View::default() }, consumer: Some("c".into()), hold_for: Vec::new() };
    let preview = story().await.ask(&question).await.unwrap();
    assert_eq!((preview.events.len(), preview.checkpoint.delivered, preview.checkpoint.end.sequence), (5, 5, 6));
}

#[tokio::test]
async fn forgetting_keeps_numbers_and_the_registrations_that_last() {
    let mut world = story().await;
    let witness = world.apply().await;
    world.journal.acknowledge("slow", 3).await.unwrap();
    assert_eq!(world.journal.forget(u64::MAX, false).await.unwrap(), 3);
    assert_eq!(world.journal.forget(u64::MAX, true).await.unwrap(), 3);
    world.register("a2");
    assert_eq!(world.keys(view(Kind::Register)).await, ["a1#2", "a2#2", "b1"]);
    world.journal.verify(&world.journal.head().await.unwrap(), &witness).await.unwrap();
}

#[tokio::test]
async fn one_event_and_one_plan_cost_the_same_however_long_the_journal_is() {
    let cost = async |length: u64| {
        let mut world = World::new();
        let flap = |n| {
            [Kind::Register, Kind::Deregister].map(|kind| Change::new(kind, &sample("a", &format!("a{n}"), 1).into()))
        };
        let history: Vec<_> = (0..length / 2).flat_map(flap).collect();
        world.journal.extend(&mut Loaded::default(), &Origin::default(), &history, 0).await.unwrap();
        world.register("a1");
        let traffic = |world: &World| world.store.0.lock().map(|keys| keys.bytes_read + keys.bytes_written).unwrap();
        let before = traffic(&world);
        world.apply().await;
        traffic(&world) - before
    };
    let (short, long) = (cost(512).await, cost(512 * 20).await);
    assert!(long < short + 100, "{short} bytes, then {long}");
}

/// The fixture is the KV store of a journal as format 1 was released, with a checkpoint from then.
#[tokio::test]
async fn a_journal_and_a_checkpoint_in_format_1_open() {
    use base64::prelude::*;
    let fixture: serde_json::Value =
        serde_json::from_str(include_str!("../../tests/fixtures/journal-format-1.json")).unwrap();
    let world = World::new();
    for (key, value) in fixture["keys"].as_object().unwrap() {
        world
            .store
            .transact(vec![Operation::Set(key.clone(), BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap())])
            .await
            .unwrap();
    }
    let checkpoint = crate::journal::checkpoint::Checkpoint::parse(fixture["checkpoint"].as_str().unwrap()).unwrap();
    assert_eq!(world.journal.record(&checkpoint, 0).await.unwrap().0.head.end, checkpoint.end);
    assert_eq!(
        Vec::from_iter(world.recorded(view(Kind::Register)).await.into_keys()),
        ["a1.n1.dc1", "a1.n1.dc1#2", "a2.n1.dc1#2", "b1.n1.dc1"]
    );
    assert_eq!(world.journal.acknowledged("slow").await.unwrap(), 3);
    assert_eq!(Export::parse(fixture["export"].to_string().as_bytes()).unwrap().entries.len(), 3);
}

#[tokio::test]
async fn an_export_may_be_reformatted_but_not_edited() {
    let world = story().await;
    world.apply().await;
    let mut export = serde_json::to_value(world.journal.export().await.unwrap()).unwrap();
    assert_eq!(Export::parse(format!("\u{feff}{export:#}\r\n").as_bytes()).unwrap().entries.len(), 6);
    export["entries"][1]["change"]["instance"]["port"] = 1.into();
    let refusal = Export::parse(export.to_string().as_bytes()).err().unwrap().to_string();
    assert!(refusal.contains("entry 2 was changed"), "{refusal}");
}
