//! Whether a submitted job may leave the keyring.

use super::Request;
use crate::job::Placement;

impl Request {
    /// Applies what the person `typed`. If that is nothing, the job keeps its placement unless
    /// `setting` is stricter.
    pub fn choose_placement(&mut self, typed: Option<Placement>, setting: Placement) {
        if let Some(typed) = typed {
            self.placement = typed;
            self.privacy.permitted = typed == Placement::Auto;
        } else if !self.privacy.is_allowed_by(setting) {
            self.placement = Placement::Mine;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::spec;
    use crate::job::Placement::{Auto, Mine};
    use crate::job::privacy::{Secret, untrusted};

    fn leaves(choices: &[(Option<Placement>, Placement)], found: Option<Secret>) -> bool {
        let mut request = Request { placement: Auto, ..Request::at_home(spec(1)) };
        request.privacy.found = found;
        for (typed, setting) in choices {
            request.choose_placement(*typed, *setting);
        }
        request.for_members().is_some()
    }

    #[test]
    fn only_a_typed_auto_overrides_the_setting_or_a_secret() {
        let secret = || Some(Secret::File(".env".into()));
        assert!(leaves(&[(None, Auto)], None));
        assert!(!leaves(&[(None, Auto)], secret()));
        assert!(!leaves(&[(untrusted(Some(Auto)), Mine)], None));
        assert!(!leaves(&[(untrusted(Some(Mine)), Auto)], None));
        assert!(leaves(&[(Some(Auto), Mine)], secret()));
    }

    #[test]
    fn a_retry_takes_the_stricter_setting_and_keeps_what_was_typed() {
        assert!(!leaves(&[(None, Auto), (None, Mine)], None));
        assert!(!leaves(&[(None, Mine), (None, Auto)], None));
        assert!(leaves(&[(Some(Auto), Mine), (None, Mine)], None));
        assert!(!leaves(&[(Some(Auto), Auto), (Some(Mine), Auto)], None));
    }
}
