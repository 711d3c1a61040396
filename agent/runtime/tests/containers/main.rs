//! Real processes and real containers. This binary is also the runtime's helper, so it has a harness of its own.

mod both;
mod console;
mod disk;
mod fixture;
mod host;
mod machine;
mod oci;
mod resources;

use std::{env, io::Write, process::ExitCode};

use futures_util::future::LocalBoxFuture;

use crate::{fixture::Fixture, machine::Setting};

struct Test {
    name: String,
    setting: Setting,
    body: fn(Fixture) -> LocalBoxFuture<'static, ()>,
}

fn tests() -> Vec<Test> {
    use Setting::{Container, ContainerOnV2, HostAsRoot, HostAsUser};
    let mut all = Vec::new();
    macro_rules! add {
        ($settings:expr, $module:ident: $($name:ident),+ $(,)?) => {$(
            for setting in $settings {
                let name = format!("{}::{}", setting.name(), stringify!($name));
                all.push(Test { name, setting, body: |fixture| Box::pin($module::$name(fixture)) });
            }
        )+};
    }
    add!([HostAsUser, HostAsRoot, Container, ContainerOnV2], both:
        output_and_exit_code_are_kept_and_removal_leaves_nothing,
        a_failed_start_leaves_nothing,
        stopping_asks_first_and_kills_every_descendant,
        a_killed_monitor_means_lost_and_no_orphan,
        commands_run_beside_the_main_process,
    );
    add!([HostAsUser, Container], both:
        a_killed_owner_loses_nothing,
        a_start_cut_short_is_adopted_or_cleaned_up,
        following_ends_with_the_container,
        a_program_starts_with_a_clean_slate,
        idle_monitors_sleep_and_the_spawner_comes_back,
    );
    add!([HostAsRoot, Container, ContainerOnV2], both: a_memory_limit_is_enforced_or_refused);
    add!([HostAsRoot], host: a_full_disk_costs_only_output, root_may_choose_the_user, missing_cgroups_are_named);
    add!([HostAsRoot], host: a_lost_container_is_listed_even_if_no_folder_takes_its_record);
    add!([HostAsUser], host:
        what_cannot_be_honoured_is_refused_by_name,
        a_run_folder_that_survives_a_boot_is_cleared_of_environments,
    );
    add!([HostAsRoot, Container], disk: a_crashed_container_starts_again_on_a_full_disk);
    add!([HostAsUser, Container], disk: only_an_ended_container_gives_up_its_log_and_it_keeps_its_exit);
    add!([Container, ContainerOnV2], oci: the_machine_is_out_of_reach);
    add!([Container], oci:
        a_sandbox_is_shared_by_its_containers_alone,
        users_and_capabilities_hold_for_commands_too,
        an_image_cannot_point_at_the_machines_accounts,
        dev_is_always_the_containers_own,
        many_layers_stack_and_mounts_go_on_top,
        the_helpers_binary_is_read_only,
    );
    add!([HostAsUser, HostAsRoot, Container], console:
        a_command_has_three_streams_and_an_exit_code,
        a_command_gets_a_terminal_of_its_own_user,
        the_main_terminal_outlasts_its_callers,
    );
    add!([HostAsUser, Container], console:
        a_slow_side_holds_the_other_back_and_hanging_up_kills,
        commands_die_with_their_owner_and_the_main_input_does_not,
        several_callers_attach_and_the_log_gets_both_outputs,
        input_for_once_ends_when_its_first_caller_ends_it_or_leaves,
        a_caller_who_does_not_read_costs_nothing_and_is_cut_off,
        a_command_changes_nothing_in_the_data_folder,
    );
    add!([Container], console: ports_are_reached_on_the_sandboxes_loopback);
    add!([HostAsRoot, Container], resources: limits_reach_the_kernel_and_a_busy_program_is_throttled, best_effort_containers_share_the_least_weight, a_sandboxs_limit_binds_its_containers_together);
    add!([HostAsUser, Container, ContainerOnV2], resources: usage_counts_every_process_of_one_container);
    add!([Container], resources: a_sandboxs_group_comes_and_goes_while_its_containers_do, running_out_of_memory_kills_every_process_only_on_version_2);
    add!([Container, ContainerOnV2], resources: only_a_privileged_container_opens_every_device);
    add!([ContainerOnV2], resources: controllers_are_passed_on_from_a_root_that_has_processes);
    all
}

fn main() -> ExitCode {
    coracle_runtime::run_helper_if_asked();
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--stage", stage, name] => {
            let test = tests().into_iter().find(|test| test.name == name).unwrap();
            machine::run_stage(stage, &test)
        }
        ref arguments => run_chosen(arguments),
    }
}

/// Understands those arguments of the standard harness that choose tests.
fn run_chosen(arguments: &[&str]) -> ExitCode {
    let (mut filters, mut skips, mut words) = (Vec::new(), Vec::new(), arguments.iter().copied());
    while let Some(word) = words.next() {
        match word {
            "--skip" => skips.extend(words.next()),
            "--format" | "--color" | "--test-threads" | "--logfile" | "-Z" => drop(words.next()),
            _ if word.starts_with('-') => skips.extend(word.strip_prefix("--skip=")),
            _ => filters.push(word),
        }
    }
    let has = |flag| arguments.contains(&flag);
    let mut tests = tests();
    tests.retain(|test| {
        let fits = |filter: &&str| if has("--exact") { test.name == *filter } else { test.name.contains(filter) };
        !has("--ignored") && (filters.is_empty() || filters.iter().any(fits)) && !skips.iter().any(fits)
    });
    if has("--list") {
        tests.iter().for_each(|test| println!("{}: test", test.name));
        return ExitCode::SUCCESS;
    }

    println!("\nrunning {} tests", tests.len());
    let probe = std::cell::LazyCell::new(machine::build_probe);
    let (mut passed, mut failed) = (0, 0);
    for test in &tests {
        if test.setting != Setting::HostAsUser && !nix::unistd::geteuid().is_root() {
            let _ = writeln!(std::io::stderr(), "SKIPPED (needs root): {}", test.name);
            continue;
        }
        let ok = machine::run(test, probe.path());
        println!("test {} ... {}", test.name, if ok { "ok" } else { "FAILED" });
        *(if ok { &mut passed } else { &mut failed }) += 1;
    }
    println!("\ntest result: {}. {passed} passed; {failed} failed\n", if failed == 0 { "ok" } else { "FAILED" });
    ExitCode::from(u8::from(failed > 0))
}
