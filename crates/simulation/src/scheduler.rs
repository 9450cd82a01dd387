//! Runs tasks one at a time, in an order that the seed alone decides.
//!
//! Tokio supplies only the paused clock. Its own scheduler would not do, because its `watch`
//! channel wakes receivers in an order that cannot be seeded.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use futures::{future::BoxFuture, task::AtomicWaker};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Scheduler {
    spawned: Mutex<Vec<BoxFuture<'static, ()>>>,
    ready: Arc<Ready>,
}

#[derive(Default)]
struct Ready {
    tasks: Mutex<BTreeSet<usize>>,
    scheduler: AtomicWaker,
}

struct TaskWaker(usize, Arc<Ready>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.tasks.lock().insert(self.0);
        self.1.scheduler.wake();
    }
}

impl Scheduler {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawned.lock().push(Box::pin(task));
    }

    /// Runs until `is_done`, which is asked after every step, and then drops every task.
    pub fn run(&self, mut random: fastrand::Rng, is_done: impl Fn() -> bool) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let mut tasks = Vec::new();
        let steps = poll_fn(move |context| {
            while !is_done() {
                for task in std::mem::take(&mut *self.spawned.lock()) {
                    self.ready.tasks.lock().insert(tasks.len());
                    tasks.push(Some((task, Waker::from(Arc::new(TaskWaker(tasks.len(), self.ready.clone()))))));
                }
                let Some(id) = self.take_ready(&mut random) else {
                    self.ready.scheduler.register(context.waker());
                    return Poll::Pending;
                };
                tasks[id].take_if(|(task, waker)| task.as_mut().poll(&mut Context::from_waker(waker)).is_ready());
            }
            self.spawned.lock().clear();
            Poll::Ready(())
        });
        runtime.block_on(tokio::task::coop::unconstrained(steps));
    }

    fn take_ready(&self, random: &mut fastrand::Rng) -> Option<usize> {
        let mut ready = self.ready.tasks.lock();
        let id = *ready.iter().nth(random.usize(..ready.len().max(1)))?;
        ready.take(&id)
    }
}
