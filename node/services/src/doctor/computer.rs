//! This computer's disk, clock and sleep.

use api::doctor::State::{Note, Ok};
use api::doctor::{Check, Subject};

/// Whether the system says that a time server sets its clock, if it says.
pub fn own_clock(is_synchronised: Option<bool>) -> Check {
    match is_synchronised {
        Some(true) => Subject::Clocks.is(Ok, "a time server sets this computer's clock"),
        Some(false) => Subject::Clocks
            .is(Note, "no time server sets this computer's clock")
            .fix(super::network::SET_CLOCK),
        None => Subject::Clocks.is(Note, "it is not known whether a time server sets this clock"),
    }
}

/// `trial` is `None` if the setting is off, else what came of asking to stay awake.
pub fn sleep(trial: Option<std::io::Result<Option<std::io::Error>>>) -> Check {
    match trial {
        None => Subject::Sleep
            .is(Note, "this computer may fall asleep while it runs or feeds jobs")
            .fix("pitchin config unset power.stay_awake"),
        Some(Result::Ok(None)) => {
            Subject::Sleep.is(Ok, "this computer stays awake while it runs or feeds jobs")
        }
        Some(Result::Ok(Some(why))) => Subject::Sleep
            .is(Note, format!("a desktop may suspend this computer during a job ({why})"))
            .fix(LET_INHIBIT),
        Some(Err(why)) => {
            Subject::Sleep.is(Note, format!("pitchin cannot keep this computer awake: {why}"))
        }
    }
}

const LET_INHIBIT: &str = r#"echo "polkit.addRule(function(a, s) { if (a.id == 'org.freedesktop.login1.inhibit-block-sleep' && s.user == '$USER') return polkit.Result.YES; });" | sudo tee /etc/polkit-1/rules.d/60-pitchin.rules"#;
