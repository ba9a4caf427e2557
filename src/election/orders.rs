//! Whether the program wants any term at present. That holds for all slots at once.

use super::ending::StopReason;
use super::io::Command;

#[derive(Clone, Copy, Debug, Default)]
pub struct Orders {
    pub is_paused: bool,
    pub is_shutting_down: bool,
}

impl Orders {
    pub fn obey(&mut self, command: Command) {
        match command {
            Command::Pause => self.is_paused = true,
            Command::Resume => self.is_paused = false,
            Command::Shutdown => self.is_shutting_down = true,
            _ => {}
        }
    }

    /// Why no term may be active. None if one may.
    pub fn stop_reason(self) -> Option<StopReason> {
        if self.is_shutting_down {
            return Some(StopReason::Shutdown);
        }
        self.is_paused.then_some(StopReason::SteppedDown)
    }
}
