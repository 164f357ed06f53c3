//! Where the computer's power comes from.

use std::fs;
use std::path::Path;

/// Whether the computer is known to run on its battery. Only Linux is asked.
pub fn on_battery() -> bool {
    discharging(Path::new("/sys/class/power_supply"))
}

fn discharging(supplies: &Path) -> bool {
    fs::read_dir(supplies).into_iter().flatten().flatten().any(|supply| {
        let says = |name, value| {
            fs::read_to_string(supply.path().join(name)).is_ok_and(|text| text.trim() == value)
        };
        // A mouse has a battery too.
        says("type", "Battery") && !says("scope", "Device") && says("status", "Discharging")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_computers_own_battery_counts() {
        let supplies = tempfile::tempdir().unwrap();
        let add = |name, scope| {
            let folder = supplies.path().join(name);
            fs::create_dir(&folder).unwrap();
            for (file, text) in
                [("type", "Battery\n"), ("status", "Discharging\n"), ("scope", scope)]
            {
                fs::write(folder.join(file), text).unwrap();
            }
        };
        add("mouse", "Device\n");
        assert!(!discharging(supplies.path()));
        add("BAT0", "System\n");
        assert!(discharging(supplies.path()));
    }
}
