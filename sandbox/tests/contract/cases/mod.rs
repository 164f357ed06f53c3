//! The contract. A probe that must fail inside a sandbox is first shown to work outside.

mod access;
mod ends;
mod engine;
mod inputs;
mod lent;
mod limits;
mod programs;
mod results;
mod slots;
mod starts;
mod stops;
mod totals;
mod users;
mod walls;
mod writable;

use std::process::Command;

use pitchin_tests::engine::Kind;
use protocol::job::Backend;

use crate::bench::Bench;
use crate::{Target, parts};

/// One promise.
pub struct Case {
    pub name: &'static str,
    pub run: fn(&mut Bench),
    pub applies: fn(&Target) -> bool,
}

macro_rules! cases {
    ($($module:ident::$case:ident if $applies:expr,)*) => {
        &[$(Case { name: stringify!($case), run: $module::$case, applies: $applies }),*]
    };
}

pub const ALL: &[Case] = cases![
    programs::ordinary_programs_work if always,
    programs::the_images_command_and_user_hold if always,
    starts::a_command_starts_where_its_program_is if always,
    starts::words_that_name_no_program_go_to_the_entry_point if always,
    starts::an_image_with_no_shell_starts_the_same_way if always,
    starts::a_program_runs_or_the_true_cause_is_named if always,
    starts::programs_find_their_limits if always,
    programs::inputs_are_writable_and_outputs_come_back if always,
    programs::whatever_a_job_leaves_can_be_removed if always,
    inputs::a_shared_input_acts_as_the_jobs_own_file if always,
    results::new_files_are_named_when_out_is_empty if always,
    results::the_files_that_get_matches_join_the_outputs if always,
    programs::the_host_image_has_programs_and_no_secrets if has_host_image,
    walls::there_is_no_network if always,
    walls::the_network_can_be_asked_for if has_network,
    walls::there_are_no_host_files if always,
    walls::a_mount_can_be_read_and_neither_written_nor_left if is_container,
    walls::there_are_no_privileges if always,
    walls::a_refused_call_fails_as_programs_expect if always,
    walls::a_32_bit_program_is_held_as_tightly_or_named if is_x86,
    walls::the_nodes_program_cannot_be_run if is_builtin,
    walls::a_vm_job_runs_no_other_way if is_builtin,
    walls::a_guest_is_not_emulated_unless_that_was_asked_for if is_builtin,
    walls::a_guest_has_its_own_kernel_and_no_network_device if is_vm,
    users::root_can_become_any_user_and_files_keep_their_owners if has_users,
    users::another_user_has_only_its_own_rights_until_it_uses_sudo if has_users,
    users::a_stop_reaches_the_processes_of_every_user if has_container_users,
    users::files_of_any_owner_come_back_and_count_against_the_disk if has_users,
    users::a_set_up_step_keeps_owners_modes_and_capabilities if has_container_users,
    users::no_user_reaches_the_host_or_another_job if has_container_users,
    users::nobody_on_the_host_reaches_a_set_user_id_file if has_builtin_users,
    users::many_users_share_one_jobs_limits if has_builtin_users,
    users::a_cache_keeps_its_owners_and_is_the_nodes_between_jobs if has_builtin_users,
    users::what_a_crash_leaves_of_other_users_can_be_removed if has_builtin_users,
    users::a_range_can_appear_change_and_go if has_subordinate_ids,
    users::a_node_whose_range_was_taken_away_leaves_no_file_of_those_ids if has_subordinate_ids,
    users::a_job_that_fails_for_lack_of_users_is_told_why if has_one_user,
    writable::what_a_job_writes_in_a_mount_is_the_folders_owners if is_container,
    writable::a_job_leaves_no_privileged_file_or_new_owner_in_a_mount if is_container,
    writable::the_sandbox_itself_changes_nothing_in_a_mount if is_container,
    writable::a_start_makes_in_a_mount_only_what_the_job_could if is_builtin,
    writable::no_link_puts_a_mount_over_proc if is_builtin,
    writable::an_engine_refuses_what_it_could_not_do_safely if is_engine,
    limits::a_fork_bomb_is_held if always,
    limits::a_memory_hog_is_stopped if always,
    limits::the_cpu_cap_holds_or_is_disclaimed if always,
    limits::a_disk_filler_is_stopped if always,
    limits::the_disks_reserve_is_untouched if writes_to_the_home,
    limits::empty_files_cannot_use_up_the_disks_inodes if is_builtin,
    totals::the_job_that_reserved_no_memory_is_evicted_when_all_of_it_is_in_use if is_container,
    totals::jobs_cannot_pass_the_disk_capacity_together if is_container,
    lent::a_lent_job_gives_way_and_its_image_goes_with_it if always,
    lent::a_lent_job_cannot_pass_its_end_off_as_a_fault if always,
    lent::a_lent_job_cannot_hide_its_way_into_the_reserve if is_builtin,
    lent::a_lent_job_leaves_its_owner_some_watchers if shares_the_nodes_user,
    ends::each_ending_is_told_apart if always,
    ends::a_job_can_be_cancelled_while_nobody_reads if always,
    ends::a_job_ends_at_its_deadline_though_the_node_is_frozen if always,
    ends::a_job_ends_when_the_node_is_killed if always,
    ends::a_restart_sweeps_only_its_own_leftovers if has_cgroups,
    slots::a_job_finds_nothing_that_the_one_before_left if is_builtin,
    slots::a_job_can_leave_no_key_or_setting_in_its_slot if is_builtin,
    slots::a_job_leaves_nothing_in_the_proc_files_of_its_slot if is_builtin,
    slots::a_job_is_not_charged_for_the_one_before if is_builtin,
    slots::a_slot_keeps_its_costly_parts_after_a_job_that_left_them_alone if is_builtin,
    slots::a_slot_serves_only_like_jobs_of_one_account if is_builtin,
    slots::slots_are_given_back if is_builtin,
    slots::a_slot_that_was_killed_fails_no_job if is_builtin,
    stops::a_stopped_job_can_save_its_work_even_under_a_shell if always,
    stops::only_a_job_that_outlasts_sigterm_uses_its_grace_period if always,
    stops::a_job_that_signals_its_own_group_is_not_being_stopped if always,
    access::a_running_job_can_be_entered_unless_it_is_a_members if is_container,
    access::a_command_finds_its_proxy_listening if is_container,
    access::a_persistent_sandbox_keeps_its_files_until_it_is_discarded if is_container,
    engine::the_engine_keeps_none_of_a_jobs_text if is_engine,
    engine::a_job_sees_nothing_of_the_engines_proxy if is_podman,
    engine::a_restart_sweeps_only_its_own_containers if is_engine,
    engine::an_image_needs_no_shell_and_gets_no_volume if is_engine,
    engine::special_outputs_come_back_as_they_are if is_engine,
    engine::the_reserve_of_the_engines_disk_is_untouched if is_engine,
];

fn always(_: &Target) -> bool {
    true
}

fn is_builtin(target: &Target) -> bool {
    target.backend == Backend::Builtin
}

fn is_container(target: &Target) -> bool {
    !is_vm(target)
}

fn is_vm(target: &Target) -> bool {
    target.backend == Backend::Vm
}

fn is_engine(target: &Target) -> bool {
    target.backend == Backend::Engine
}

fn is_podman(target: &Target) -> bool {
    target.engine == Some(Kind::Podman)
}

fn has_host_image(target: &Target) -> bool {
    target.backend != Backend::Engine
}

fn writes_to_the_home(target: &Target) -> bool {
    target.backend != Backend::Engine
}

fn has_network(target: &Target) -> bool {
    target.backend != Backend::Vm
}

fn shares_the_nodes_user(target: &Target) -> bool {
    is_builtin(target) && !target.root
}

fn has_users(target: &Target) -> bool {
    target.root || target.range || is_engine(target)
}

fn has_one_user(target: &Target) -> bool {
    !has_users(target)
}

fn has_container_users(target: &Target) -> bool {
    is_container(target) && has_users(target)
}

fn has_builtin_users(target: &Target) -> bool {
    is_builtin(target) && has_users(target)
}

fn has_subordinate_ids(target: &Target) -> bool {
    is_builtin(target) && target.range
}

fn is_x86(_: &Target) -> bool {
    cfg!(target_arch = "x86_64")
}

fn has_cgroups(target: &Target) -> bool {
    is_builtin(target) && target.cgroups
}

/// What the probe prints outside any sandbox, where it must succeed.
fn outside(arguments: &[&str]) -> String {
    let output = Command::new(parts::probe()).args(arguments).output().unwrap();
    assert!(output.status.success(), "probe {arguments:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}
