//! Chooses the moments of the cuts. It learns how long each scene takes, so that they cover it on any machine.

use std::time::{Duration, Instant};

use coracle_clock::Random;

use super::device::Boot;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scene {
    FirstStart,
    Pull,
    Writes,
    Import,
    PodStarts,
    Restore,
    Join,
}

pub const SCENES: [Scene; 7] =
    [Scene::FirstStart, Scene::Pull, Scene::Writes, Scene::Import, Scene::PodStarts, Scene::Restore, Scene::Join];

pub struct Switch {
    pub random: Random,
    scenes: [Timing; SCENES.len()],
}

#[derive(Default)]
struct Timing {
    /// More than the work takes, as far as is known.
    window: Option<Duration>,
    during: usize,
    after: usize,
}

impl Switch {
    pub fn new(seed: u64) -> Self {
        Self { random: Random::seeded(seed), scenes: Default::default() }
    }

    /// Lets the work run until a random moment, or to its end, when its promises are the freshest.
    pub async fn race<T>(&mut self, scene: Scene, work: impl Future<Output = T>) -> Option<T> {
        let timing = &mut self.scenes[scene as usize];
        let window = timing.window.unwrap_or(Duration::from_millis(200));
        let (began, moment) = (Instant::now(), window.mul_f64(self.random.below(1000) as f64 / 1000.0));
        let outcome = tokio::time::timeout(moment, work).await.ok();
        println!("{scene:?}: cut after {:?}, finished: {}", began.elapsed(), outcome.is_some());
        if outcome.is_some() {
            (timing.after, timing.window) = (timing.after + 1, Some(began.elapsed().mul_f64(1.2)));
        } else {
            (timing.during, timing.window) = (timing.during + 1, Some(window.max(moment * 2)));
        }
        outcome
    }

    pub fn tally(&self) -> String {
        let line = |(scene, Timing { during, after, .. }): (&Scene, &Timing)| {
            format!("  {scene:?}: {during} cuts during it, {after} just after\n")
        };
        SCENES.iter().zip(&self.scenes).map(line).collect()
    }

    pub fn cut(&self, boot: Boot) {
        if self.random.below(2) == 0 {
            boot.disk.commit_names();
        }
        boot.cut();
    }
}
