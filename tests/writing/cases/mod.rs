//! Cases for what a handler writes, which hold on the simulated cluster and on a real one alike.

pub mod children;
pub mod client;
pub mod finalizer;
pub mod rig;
pub mod status;

/// Gives the name of each case to a macro.
macro_rules! each_case {
    ($run:ident) => {
        $run! {
            client::each_kind_of_write_holds_the_key_until_the_store_shows_it,
            client::a_write_that_no_store_can_show_holds_nothing,
            client::a_lost_answer_costs_one_read_even_if_the_handler_reports_it_too,
            client::a_handler_on_a_thread_is_held_too,
            client::kubes_finalizer_helper_cleans_up_once_while_the_watch_lags,
            children::an_apply_that_would_change_nothing_is_not_sent,
            children::a_child_is_repaired_and_loses_the_fields_that_are_no_longer_wanted,
            children::an_owner_reference_that_would_not_be_honoured_is_refused,
            children::two_owners_that_want_one_name_never_take_it_from_each_other,
            children::a_recreated_owner_gets_a_new_child_and_adopts_an_orphan,
            children::an_orphan_is_not_adopted_by_an_owner_that_is_gone,
            children::a_prune_deletes_only_what_this_controller_applied_for_this_owner,
            children::a_prune_spares_what_was_applied_through_another_type_of_the_resource,
            children::a_prune_spares_a_child_that_was_adopted_or_replaced_unseen,
            children::a_run_that_fails_half_way_prunes_nothing,
            children::a_cluster_scoped_owner_has_children_in_any_namespace,
            children::two_controllers_of_one_name_cannot_both_apply,
            status::a_status_is_written_only_if_it_differs,
            status::a_status_outlasts_an_edit_and_never_reaches_a_successor,
            status::a_resource_without_a_status_is_an_error,
            status::events_are_recorded_and_their_failure_fails_no_run,
            finalizer::it_comes_before_the_first_run_and_goes_after_one_clean_up,
            finalizer::it_stays_until_the_clean_up_succeeds_and_survives_a_restart,
            finalizer::a_clean_up_still_runs_if_someone_else_removed_it,
        }
    };
}

pub(crate) use each_case;
