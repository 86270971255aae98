//! What a test can do to the simulator's batches, and ask about them.

use super::run;
use super::store::{BatchFault, Ending, Vendor};
use crate::simulator::Simulator;
use crate::simulator::state::SimulatorState;

impl Simulator {
    /// Makes new batches stay in progress. Otherwise a batch runs and ends as soon as it is created.
    pub fn hold_batches(&self) {
        self.state.send_modify(|state| state.batches.is_holding = true);
    }

    /// Finishes the open batches, and stops holding new ones.
    pub fn release_batches(&self) {
        self.state.send_modify(|state| state.batches.is_holding = false);
        self.finish_batches();
    }

    /// Runs up to `count` more lines of each open batch, without ending it.
    pub fn run_batch_lines(&self, count: usize) {
        self.each_open_batch(|place, state| run::run_lines(place, count, &self.setup, state));
    }

    /// Runs the rest of each open batch, and ends it.
    pub fn finish_batches(&self) {
        self.each_open_batch(|place, state| run::finish(place, &self.setup, state));
    }

    /// Ends each open batch. The lines that haven't run expire.
    pub fn expire_batches(&self) {
        self.each_open_batch(|place, state| run::end(place, Ending::Expired, state));
    }

    /// Queues a fault. Each request to create a batch takes one.
    pub fn fault_next_batch(&self, fault: BatchFault) {
        self.state.send_modify(|state| state.batches.faults.push_back(fault));
    }

    /// Makes every route for batches and files a 404.
    pub fn without_batch_api(&self) {
        self.state.send_modify(|state| state.batches.is_absent = true);
    }

    /// The number of lines in each batch ever created, oldest first.
    pub fn batch_sizes(&self) -> Vec<usize> {
        self.state.borrow().batches.all.iter().map(|batch| batch.size).collect()
    }

    pub fn open_batches(&self) -> usize {
        self.state.borrow().batches.all.iter().filter(|batch| batch.ended.is_none()).count()
    }

    /// How much is left to delete: OpenAI's input, output and error files, and Anthropic's batches.
    pub fn stored_batch_files(&self) -> usize {
        let state = self.state.borrow();
        state.batches.files.len() + state.batches.listed(Vendor::Anthropic).count()
    }

    /// Resolves once this many batches have been created in all.
    pub async fn batches_received(&self, count: usize) {
        self.until(|state| state.batches.all.len() >= count).await;
    }

    fn each_open_batch(&self, act: impl Fn(usize, &mut SimulatorState)) {
        self.state.send_modify(|state| {
            for place in 0..state.batches.all.len() {
                if state.batches.all[place].ended.is_none() {
                    act(place, state);
                }
            }
        });
    }
}
