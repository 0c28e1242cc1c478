//! Repeating a test, and raising its rate from round to round.

use mcastsys::events::Stop;
use mcastsys::units;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Repeating")]
pub struct Rounds {
    /// Run the test this many times, with a result for each. Files get the round's number
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub repeat: u32,
    /// Between two rounds
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::duration)]
    pause: Duration,
}

#[derive(Clone, Copy)]
pub struct Round {
    /// The round's number from 1, if there are several rounds.
    pub number: Option<usize>,
    share: f64,
}

impl Round {
    /// Returns this round's value, of those that go in equal steps from `first` to `last`.
    pub fn ramp(self, first: f64, last: Option<f64>) -> f64 {
        first + (last.unwrap_or(first) - first) * self.share
    }
}

impl Rounds {
    /// Runs the test once for each round.
    ///
    /// Ctrl-C ends the round that is running, with its result, and skips the others.
    pub fn run(
        &self,
        mut test: impl FnMut(Round, &Stop) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let stop = Stop::catch()?;
        for index in 0..self.repeat {
            if index > 0 && stop.wait(self.pause)? {
                break;
            }
            let number = (self.repeat > 1).then_some(index as usize + 1);
            test(
                Round { number, share: f64::from(index) / f64::from((self.repeat - 1).max(1)) },
                &stop,
            )?;
        }
        Ok(())
    }

    pub fn check_ramp(&self, has_ramp: bool) -> anyhow::Result<()> {
        if has_ramp && self.repeat < 2 {
            mcastsys::refuse!("--ramp-to needs --repeat, the number of its steps");
        }
        Ok(())
    }
}
