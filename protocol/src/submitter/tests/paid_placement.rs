use super::*;
use crate::accounting::{Lender, Reputation};
use crate::availability::{Availability, Closed};
use crate::credits::Credits;
use crate::fixtures::signer;
use crate::hint::{Action, Notice, Param, Part};
use crate::ids::CommunityId;
use crate::role::Role;
use crate::units::Cpus;

const COMMUNITY: CommunityId = CommunityId([1; 32]);
const MEMBERS: [u8; 3] = [11, 12, 13];

fn member(number: u8) -> ComputerId {
    signer(number).party().computer
}

impl Rig {
    /// Adds lenders of four cores each.
    fn among_members(mut self, members: &[u8], available: u64) -> Self {
        let lender = |number: &u8| {
            let lender = Lender {
                name: format!("m{number}"),
                account: signer(*number).party().account,
                payer: signer(0).party(),
                takes: [(COMMUNITY, Credits::whole(600))].into(),
                reputation: Reputation::default(),
            };
            (member(*number), lender)
        };
        self.feed(Event::Market(Box::new(Market {
            lenders: members.iter().map(lender).collect(),
            available: [(COMMUNITY, Credits::whole(available))].into(),
            stewards: [(COMMUNITY, vec!["ann".into(), "ben".into()])].into(),
            ..Market::default()
        })));
        members.iter().for_each(|it| self.feed(Event::Advert(member(*it), Box::new(advert(4)))));
        self
    }

    fn hire(&mut self, job: u8, cores: u32, paid_placement: PaidPlacement) {
        let request =
            Request { placement: Placement::Auto, paid_placement, ..Request::at_home(spec(cores)) };
        self.feed(Event::Submit(Box::new(Job::new(job_id(job), job.into(), request))));
    }

    /// Ends the latest attempt after a minute, and sets its result aside.
    fn answer(&mut self, ending: Ending, digest: u8) {
        self.answer_of(self.submitter.job(JOB).unwrap().open.len() - 1, ending, digest);
    }

    /// The same for the open attempt at this place.
    fn answer_of(&mut self, place: usize, ending: Ending, digest: u8) {
        let latest = self.submitter.job(JOB).unwrap().open[place].clone();
        let (mut outcome, digest) = (outcome(ending), Blake3([digest; 32]));
        outcome.usage.run_time = Duration::from_mins(1);
        let worker = MEMBERS.into_iter().find(|it| member(*it) == latest.worker).unwrap();
        outcome.bill =
            Some(signer(worker).key.sign(&latest.hire.unwrap().deal.receipt(&outcome, digest, 0)));
        let report = Report { attempt: latest.id, state: AttemptState::Finished(outcome) };
        self.feed(Event::Report(latest.worker, report));
        self.feed(Event::Collected(latest.id, Collection::Aside(digest)));
    }

    /// Delivers what was picked, and signs what is due. Gives the numbers of the paid attempts.
    fn settle(&mut self) -> Vec<u32> {
        if let Some(pick) = self.submitter.job(JOB).unwrap().pick {
            assert!(
                self.effects
                    .iter()
                    .any(|it| matches!(it, Effect::Deliver(id, _) if *id == pick.attempt))
            );
            self.feed(Event::Collected(pick.attempt, Collection::Saved));
        }
        let paid = self.effects.iter().filter_map(|effect| match effect {
            Effect::Pay(due) => Some(due.attempt),
            _ => None,
        });
        let paid: Vec<_> = paid.collect();
        assert_eq!(self.verdict().is_none(), !paid.is_empty(), "it ends when it has paid");
        paid.iter().for_each(|attempt| self.feed(Event::Paid(*attempt)));
        paid.into_iter().map(|attempt| attempt.number).collect()
    }

    /// Submits a job with inputs while the own computers are offline, which starts a search.
    fn searching() -> Self {
        let mut rig = Self::new().among_members(&MEMBERS, 600);
        for worker in [1, 2] {
            rig.feed(Event::Disconnected(computer(worker)));
        }
        let spec = JobSpec { input_entries: 1, ..spec(2) };
        let request = Request { placement: Placement::Auto, ..Request::at_home(spec) };
        rig.feed(Event::Submit(Box::new(Job::new(JOB, 1, request))));
        assert_eq!((rig.searches(), rig.offers()), (1, 0));
        rig
    }

    fn searches(&self) -> usize {
        self.effects.iter().filter(|it| matches!(it, Effect::Search(..))).count()
    }

    /// Brings an own computer back, which is offered the job.
    fn offer_at_home(&mut self) {
        self.feed(Event::Connected(computer(1)));
        self.feed(Event::Advert(computer(1), Box::new(Advert { sequence: 10, ..advert(2) })));
        assert_eq!(self.submitter.job(JOB).unwrap().open[0].worker, computer(1));
    }

    fn is_hired(&self, job: u8) -> bool {
        self.submitter.job(job_id(job)).is_some_and(|job| job.holds().next().is_some())
    }
}

fn checked() -> PaidPlacement {
    PaidPlacement { deterministic: true, ..PaidPlacement::default() }
}

#[test]
fn only_what_no_own_computer_can_start_leaves_and_only_within_the_credit() {
    let mut rig = Rig::new().among_members(&MEMBERS, 130);
    (1..=5).for_each(|job| rig.hire(job, 2, PaidPlacement::default()));
    assert_eq!([1, 2, 3, 4, 5].map(|job| rig.is_hired(job)), [false, false, true, true, false]);
    assert_eq!(rig.submitter.held(COMMUNITY), Credits::whole(120));
    let (_, why) = rig.submitter.explain(at(10), job_id(5)).obstacles.pop().unwrap();
    assert_eq!(
        why.to_string(),
        "the quote is 60 credits, and your credit is 130, of which other jobs hold 120"
    );
}

#[test]
fn a_job_that_is_mine_tells_no_member_anything() {
    let mut rig = Rig::new().among_members(&MEMBERS, 600);
    for job in 1..=3 {
        let request = Request::at_home(spec(2));
        rig.feed(Event::Submit(Box::new(Job::new(job_id(job), job.into(), request))));
    }
    rig.wait(30);
    let is_member = |to: &ComputerId| MEMBERS.map(member).contains(to);
    assert!(!rig.effects.iter().any(|it| matches!(it, Effect::Send(to, _) if is_member(to))));
}

#[test]
fn each_budget_refuses_a_job_that_only_a_member_could_run() {
    let (max_cost, paid) = (Some(Credits::whole(100)), Credits::whole(11));
    let batch = Some(BatchBudget { id: job_id(9), max_cost, paid, at_once: 5 });
    for (paid_placement, cause) in [
        (
            PaidPlacement { max_cost: Some(Credits::whole(89)), ..PaidPlacement::default() },
            "cost limit leaves 89",
        ),
        (PaidPlacement { batch, ..PaidPlacement::default() }, "max_cost leaves 89"),
        (
            PaidPlacement { assistant: true, ..PaidPlacement::default() },
            "mcp.daily_credits leaves 0",
        ),
    ] {
        let mut rig = Rig::new().among_members(&MEMBERS, 600);
        rig.hire(1, 3, paid_placement);
        let (code, Notice { text: message, .. }) = rig.verdict().unwrap().error.clone().unwrap();
        assert!(code == ErrorCode::OverBudget && message.contains(cause), "{message}");
    }
}

#[test]
fn a_batch_holds_no_more_than_its_budget_and_its_concurrency_allow() {
    for (max_cost, at_once, hired) in [(200, 5, 2), (600, 1, 1)] {
        let (max_cost, paid) = (Some(Credits::whole(max_cost)), Credits::ZERO);
        let batch = Some(BatchBudget { id: job_id(9), max_cost, paid, at_once });
        let mut rig = Rig::new().among_members(&MEMBERS, 600);
        (1..=3)
            .for_each(|job| rig.hire(job, 3, PaidPlacement { batch, ..PaidPlacement::default() }));
        assert_eq!((1..=3).filter(|job| rig.is_hired(*job)).count(), hired);
        assert!(rig.verdict().is_none());
    }
}

#[test]
fn a_short_failure_is_free_and_a_success_is_paid() {
    for (code, paid) in [(1, vec![]), (0, vec![1])] {
        let mut rig = Rig::new().among_members(&MEMBERS, 600);
        rig.hire(1, 3, PaidPlacement::default());
        rig.answer(Ending::Exited(code), 1);
        assert_eq!(rig.settle(), paid);
        assert!(!rig.verdict().unwrap().verified);
    }
}

#[test]
fn a_third_run_settles_a_mismatch_and_the_outvoted_is_not_paid() {
    for (digests, paid, status) in [
        (&[1, 1][..], vec![1, 2], Status::Succeeded),
        (&[2, 1, 1], vec![2, 3], Status::Succeeded),
        (&[1, 2, 3], vec![1, 2, 3], Status::Failed),
    ] {
        let mut rig = Rig::new().among_members(&MEMBERS, 600);
        rig.hire(1, 3, checked());
        digests.iter().for_each(|digest| rig.answer(Ending::Exited(0), *digest));
        assert_eq!(rig.settle(), paid);
        let verdict = rig.verdict().unwrap();
        assert_eq!((verdict.status, verdict.verified), (status, status == Status::Succeeded));
        let named = rig.effects.iter().any(|effect| {
            matches!(effect, Effect::Done(job) if job.notes.iter().any(|it| it.text.contains("was outvoted by")))
        });
        assert_eq!(named, digests == [2, 1, 1]);
    }
}

#[test]
fn a_worker_neither_confirms_nor_overrules_a_members_result() {
    let roles = |role| Event::Roles([(computer(1), role)].into());
    // A member's result waits for a check, and an own computer with `role` comes back.
    let awaiting_check = |role| {
        let mut rig = Rig::new().among_members(&MEMBERS[..1], 600);
        rig.feed(roles(role));
        for worker in [1, 2] {
            rig.feed(Event::Disconnected(computer(worker)));
        }
        rig.hire(1, 2, checked());
        rig.answer(Ending::Exited(0), 1);
        rig.feed(Event::Connected(computer(1)));
        rig.feed(Event::Advert(computer(1), Box::new(Advert { sequence: 10, ..advert(2) })));
        rig
    };
    assert_eq!(awaiting_check(Role::Worker).offers(), 1);

    // The role can also fall while the check runs.
    for (role, digest) in [(Role::Full, 1), (Role::Full, 2), (Role::Worker, 1), (Role::Worker, 2)] {
        let mut rig = awaiting_check(Role::Full);
        assert_eq!(rig.offers(), 2);
        rig.feed(roles(role));
        rig.report(1, 2, finished(Ending::Exited(0)));
        rig.feed(Event::Collected(attempt(2), Collection::Aside(Blake3([digest; 32]))));
        let pick = rig.submitter.job(JOB).unwrap().pick;
        let has_counted = pick.is_some_and(|it| it.verified || it.attempt == attempt(2));
        assert_eq!(has_counted, role == Role::Full, "{role} {digest}");
    }
}

#[test]
fn a_result_that_nobody_can_check_says_so() {
    let too_poor = PaidPlacement { max_cost: Some(Credits::whole(92)), ..checked() };
    for (members, paid_placement) in [(&[11][..], checked()), (&MEMBERS, too_poor)] {
        let mut rig = Rig::new().among_members(members, 600);
        rig.hire(1, 3, paid_placement);
        rig.answer(Ending::Exited(0), 1);
        rig.wait(61);
        assert_eq!(rig.settle(), [1]);
        assert!(rig.verdict().is_some_and(|it| it.status == Status::Succeeded && !it.verified));
    }
}

#[test]
fn results_that_differ_wait_for_a_third_no_longer_than_the_queue_timeout() {
    for (queue_timeout, patience) in [(Some(Duration::from_secs(90)), 90), (None, 1800)] {
        let mut rig = Rig::new().among_members(&MEMBERS, 600);
        let request = Request { placement: Placement::Auto, ..Request::at_home(spec(3)) };
        let request = Request { paid_placement: checked(), queue_timeout, ..request };
        let mut busy = Advert { sequence: 2, ..advert(4) };
        busy.free.cpus = Cpus::ZERO;
        rig.feed(Event::Advert(member(MEMBERS[2]), Box::new(busy)));
        rig.feed(Event::Submit(Box::new(Job::new(JOB, 1, request))));
        [1, 2].into_iter().for_each(|digest| rig.answer(Ending::Exited(0), digest));
        rig.wait(patience);
        assert_eq!(rig.submitter.job(JOB).unwrap().verdict, None);
        rig.wait(1);
        assert_eq!(rig.settle(), [1, 2]);
        assert!(matches!(rig.verdict().unwrap().error, Some((ErrorCode::Mismatch, _))));
    }
}

#[test]
fn two_computers_of_one_account_that_agree_are_no_mismatch() {
    let mut rig = Rig::new().among_members(&MEMBERS[..2], 600);
    for lender in rig.submitter.fleet.values_mut().filter_map(|it| it.lender.as_mut()) {
        lender.account = signer(MEMBERS[0]).party().account;
    }
    rig.hire(1, 3, checked());
    // The first falls silent, so the job goes to the second. Then both give their result.
    rig.wait(7);
    [1, 0].into_iter().for_each(|place| rig.answer_of(place, Ending::Exited(0), 1));
    rig.wait(1);
    rig.settle();
    assert!(rig.verdict().is_some_and(|it| it.status == Status::Succeeded && !it.verified));
}

#[test]
fn a_job_that_passes_a_members_usual_limit_goes_home() {
    let mut rig = Rig::new().among_members(&MEMBERS, 600);
    [2, 3, 1].into_iter().for_each(|job| rig.hire(job, 2, PaidPlacement::default()));
    rig.answer(Ending::OutOfMemory, 1);
    let job = rig.submitter.job(JOB).unwrap();
    assert_eq!((job.status(), job.request.placement), (Status::Queued, Placement::Mine));
    assert!(job.notes[0].hint.as_ref().unwrap().parts.contains(&Param::Memory.into()));
}

#[test]
fn a_job_does_not_go_home_to_wait_for_a_limited_computer() {
    let mut rig = Rig::new().among_members(&MEMBERS, 600);
    [2, 3, 1].into_iter().for_each(|job| rig.hire(job, 2, PaidPlacement::default()));
    rig.feed(Event::Roles([1, 2].map(|it| (computer(it), Role::Worker)).into()));
    rig.answer(Ending::OutOfMemory, 1);
    assert_eq!(rig.submitter.job(JOB).unwrap().request.placement, Placement::Auto);
}

#[test]
fn a_job_that_a_member_refused_goes_next_to_a_linked_one() {
    for linked in MEMBERS {
        let mut rig = Rig::new().among_members(&MEMBERS, 600);
        rig.feed(Event::Connected(member(linked)));
        rig.feed(Event::Advert(member(linked), Box::new(advert(4))));
        rig.hire(1, 4, PaidPlacement::default());
        let latest = |rig: &Rig| rig.submitter.job(JOB).unwrap().open.last().unwrap().clone();
        let Attempt { id: attempt, worker, .. } = latest(&rig);
        let state = AttemptState::Refused(crate::placement::Refusal::ShuttingDown);
        rig.feed(Event::Report(worker, Report { attempt, state }));
        assert_eq!(latest(&rig).worker == member(linked), worker != member(linked));
    }
}

#[test]
fn a_member_that_was_only_full_is_tried_again_as_soon_as_it_has_room() {
    for (free_at_refusal, offers) in [(0, 2), (4, 1)] {
        let (mut rig, worker) = (Rig::new().among_members(&MEMBERS[..1], 600), member(MEMBERS[0]));
        let listing = |sequence, cores| {
            let mut listing = Advert { sequence, ..advert(4) };
            listing.free.cpus = Cpus::cores(cores);
            Event::Advert(worker, Box::new(listing))
        };
        rig.hire(1, 4, PaidPlacement::default());
        rig.feed(listing(10, free_at_refusal));
        let state = AttemptState::Refused(crate::placement::Refusal::ShuttingDown);
        rig.feed(Event::Report(worker, Report { attempt: attempt(1), state }));
        assert_eq!(rig.offers(), 1);
        rig.feed(listing(11, 4));
        assert_eq!(rig.offers(), offers);
    }
}

#[test]
fn inputs_are_searched_once_and_only_when_a_member_would_get_them() {
    let mut rig = Rig::new().among_members(&MEMBERS, 600);
    for job in 1..=4 {
        let spec = JobSpec { input_entries: 1, ..spec(2) };
        let request = Request { placement: Placement::Auto, ..Request::at_home(spec) };
        rig.feed(Event::Submit(Box::new(Job::new(job_id(job), job.into(), request))));
    }
    rig.wait(2);
    assert!(!rig.is_hired(3) && !rig.is_hired(4));

    rig.feed(Event::Searched(job_id(3), Ok(Some(Secret::InFile("main.py".into())))));
    rig.feed(Event::Searched(job_id(4), Ok(None)));
    assert!(rig.is_hired(4));
    rig.wait(2);
    assert!(!rig.is_hired(3));
    let searched = rig.effects.iter().filter_map(|effect| match effect {
        Effect::Search(id, _) => Some(*id),
        _ => None,
    });
    assert_eq!(searched.collect::<Vec<_>>(), [3, 4].map(job_id));
}

#[test]
fn an_input_that_changed_before_its_search_fails_the_job_unless_that_runs_at_home() {
    let cause = Notice::from("rows.csv changed after it was listed");
    let mut rig = Rig::searching();
    rig.feed(Event::Searched(JOB, Err(cause.clone())));
    assert_eq!(rig.verdict().unwrap().error, Some((ErrorCode::Input, cause.clone())));

    let mut rig = Rig::searching();
    rig.offer_at_home();
    rig.report(1, 1, AttemptState::Running);
    rig.feed(Event::Searched(JOB, Err(cause)));
    assert_eq!(rig.verdict(), None);
    rig.feed(Event::Disconnected(computer(1)));
    rig.report(1, 1, AttemptState::Unknown);
    assert!(rig.searches() == 2 && !rig.is_hired(1));
}

#[test]
fn a_search_stops_when_its_job_is_taken_or_ends_and_starts_again_after_a_loss() {
    let is_stopped = |rig: &Rig| rig.effects.contains(&Effect::StopSearch(JOB));
    let mut rig = Rig::searching();
    rig.offer_at_home();
    assert!(!is_stopped(&rig));
    rig.report(1, 1, AttemptState::Preparing);
    assert!(is_stopped(&rig));
    rig.feed(Event::Disconnected(computer(1)));
    rig.report(1, 1, AttemptState::Unknown);
    assert!(rig.searches() == 2 && !rig.is_hired(1));

    let mut rig = Rig::searching();
    rig.feed(Event::Cancel(JOB));
    assert!(is_stopped(&rig));
}

#[test]
fn what_a_member_saved_when_it_was_interrupted_is_fetched_unpaid_and_is_never_the_result() {
    let mut rig = Rig::new().among_members(&MEMBERS, 600);
    rig.hire(1, 4, checked());
    for _ in 0..MAX_ATTEMPTS {
        rig.answer(Ending::Interrupted, 1);
    }
    let count = |is: fn(&Effect) -> bool| rig.effects.iter().filter(|effect| is(effect)).count();
    assert_eq!(count(|it| matches!(it, Effect::SetAside(..))), MAX_ATTEMPTS as usize);
    assert_eq!(count(|it| matches!(it, Effect::Pay(_) | Effect::Deliver(..))), 0);
    assert_eq!(rig.verdict().unwrap().error.as_ref().unwrap().0, ErrorCode::WorkerLost);
}

#[test]
fn what_a_member_saved_in_a_jobs_only_attempt_does_not_wait_for_room() {
    let mut rig = Rig::new().among_members(&MEMBERS, 600);
    let attempts = std::num::NonZeroU32::new(1);
    let request = Request { placement: Placement::Auto, attempts, ..Request::at_home(spec(4)) };
    rig.feed(Event::Submit(Box::new(Job::new(JOB, 1, request))));
    let worker = rig.submitter.job(JOB).unwrap().open[0].worker;
    let state = finished(Ending::Interrupted);
    rig.feed(Event::Report(worker, Report { attempt: attempt(1), state }));
    rig.feed(Event::Unsaved(attempt(1)));
    let (code, cause) = rig.verdict().unwrap().error.clone().unwrap();
    assert!(code == ErrorCode::WorkerLost && cause.text.contains("was shut down"), "{cause:?}");
    let is_noted = |job: &Job| job.notes.iter().any(|note| note.text.contains("are lost"));
    assert!(rig.effects.iter().any(|it| matches!(it, Effect::Done(job) if is_noted(job))));
}

#[test]
fn only_the_chosen_lenders_get_a_job() {
    for chosen in [&MEMBERS[1..2], &MEMBERS[2..], &MEMBERS[..0]] {
        let mut rig = Rig::new().among_members(&MEMBERS, 600);
        let accounts = chosen.iter().map(|it| signer(*it).party().account);
        rig.submitter.market.chosen = Some(accounts.collect());
        rig.hire(1, 3, PaidPlacement::default());
        if let [only] = chosen {
            assert_eq!(rig.submitter.job(JOB).unwrap().open[0].worker, member(*only));
        } else {
            let (_, cause) = rig.verdict().unwrap().error.clone().unwrap();
            assert_eq!(cause.text.matches("is not among your jobs.lenders").count(), 1);
        }
    }
}

#[test]
fn a_job_that_is_handed_over_needs_a_lender_on_both_lists() {
    let accounts = |members: &[u8]| members.iter().map(|it| signer(*it).party().account).collect();
    for (holders, expected) in
        [(None, Some(13)), (Some(&MEMBERS[1..]), Some(13)), (Some(&MEMBERS[..2]), None)]
    {
        let mut rig = Rig::new().among_members(&MEMBERS, 600);
        rig.submitter.market.chosen = holders.map(accounts);
        let lenders = Some(accounts(&MEMBERS[2..]));
        rig.hire(1, 3, PaidPlacement { lenders, ..PaidPlacement::default() });
        let worker = rig.submitter.job(JOB).and_then(|job| job.open.first()).map(|it| it.worker);
        assert_eq!(worker, expected.map(member));
    }
}

#[test]
fn a_lender_that_takes_no_job_gives_its_true_reason() {
    let reason = |availability, gpus| {
        let mut rig = Rig::new().among_members(&MEMBERS[..1], 600);
        let listing = Advert { sequence: 2, availability, ..advert(4) };
        rig.feed(Event::Advert(member(MEMBERS[0]), Box::new(listing)));
        let mut request = Request { placement: Placement::Auto, ..Request::at_home(spec(3)) };
        request.spec.wants.gpus = gpus;
        let (_, why) = rig.submitter.plan(at(10), request).obstacles.pop().unwrap();
        format!("{}: {why}", why.code())
    };
    let (open, brief) = (Availability::default(), Some(Duration::from_mins(20)));
    assert_eq!(reason(open, Some(1)), "never_fits: lends no GPU");
    assert_eq!(
        reason(Availability { closed: Some(Closed::Hours), ..open }, None),
        "not_lending: is outside its lending hours"
    );
    assert_eq!(
        reason(Availability { time_left: brief, ..open }, None),
        "not_lending: its lending hours end within 20m, and the job may run for 30m"
    );
    assert_eq!(
        reason(Availability { longest: brief, ..open }, None),
        "never_fits: lends for at most 20m at a time, and the job may run for 30m"
    );
}

#[test]
fn a_quote_over_the_line_names_the_stewards() {
    let mut rig = Rig::new().among_members(&MEMBERS, 89);
    rig.hire(1, 3, PaidPlacement::default());
    let parts = rig.verdict().unwrap().error.clone().unwrap().1.hint.unwrap().parts;
    let raise: [Part; 2] =
        ["a steward (ann, ben) can raise your line with ".into(), Action::SetLine.into()];
    assert!(parts.ends_with(&raise), "{parts:?}");
}

#[test]
fn a_job_that_its_lender_stopped_says_so() {
    let mut rig = Rig::new().among_members(&MEMBERS[..1], 600);
    rig.hire(1, 3, PaidPlacement::default());
    let state = finished(Ending::Fault("its owner needed it back".into()));
    rig.feed(Event::Report(member(MEMBERS[0]), Report { attempt: attempt(1), state }));
    assert_eq!(
        rig.submitter.job(JOB).unwrap().notes[0].text,
        "an attempt on m11, a member's computer, was lost: its owner needed it back"
    );
}
