//! One step of a driver. It does no I/O and reads no clock of its own, so the simulation runs this very code.

use crate::election::{Decision, Engine, Input, Now, Output};
use crate::time::Moment;

/// What is around an engine: the real threads, or a simulated process.
pub trait Host {
    fn now(&mut self) -> Now;

    /// It does not wait.
    fn take_input(&mut self) -> Option<Input>;

    /// Gives the decision to the slot's ledger, and returns the ledger's answer.
    fn follow(&mut self, slot: usize, decision: &Decision) -> Option<Input>;
}

pub enum Step {
    /// Carry this out, and step again.
    Output(Output),
    Again,
    /// There is nothing to do before then, unless an input comes.
    Sleep(Moment),
}

pub struct Stepper {
    pub engine: Box<dyn Engine>,
    /// How many inputs the engine has taken since its rules last ran to their end.
    inputs: usize,
}

impl Stepper {
    pub fn new(engine: Box<dyn Engine>) -> Self {
        Self { engine, inputs: 0 }
    }

    /// The clock is read after an input has come, and before any request goes. Both err on the safe side: a rival's
    /// record is counted from later, and our own claim from earlier.
    pub fn step(&mut self, host: &mut impl Host) -> Step {
        // Outputs go first, so that a term with no handles out has drained before the rules look at it again.
        if let Some(output) = self.engine.outputs().pop_front() {
            if let Output::Decision(slot, decision) = &output
                && let Some(answer) = host.follow(*slot, decision)
            {
                self.engine.handle(&host.now(), answer);
            }
            return Step::Output(output);
        }
        if self.inputs < self.engine.batch()
            && let Some(input) = host.take_input()
        {
            self.inputs += 1;
            self.engine.handle(&host.now(), input);
            return Step::Again;
        }
        let next = self.engine.advance(&host.now());
        if !self.engine.outputs().is_empty() {
            return Step::Again;
        }
        self.inputs = 0;
        Step::Sleep(next)
    }
}
