//! The list of cases.

mod active;
mod allowances;
mod atomics;
mod background;
mod cancel;
mod collectives;
mod communicators;
mod errors;
mod floods;
mod futures;
mod insight;
mod layouts;
mod lifecycle;
mod matching;
mod memory;
mod model;
mod modes;
mod partitioned;
mod probes;
mod progress;
mod recovery;
mod regions;
mod requests;
mod scopes;
mod threads;
mod typed;

use pml_core::Pml;
use pml_core::backend::Backend;

use crate::trial::Trial;
use crate::{Case, Needs};

macro_rules! cases {
    ($($group:ident { $($rule:ident $(needs $needs:expr)?,)* })*) => {
        vec![$($(Case {
            name: concat!(stringify!($group), "::", stringify!($rule)),
            needs: [$($needs,)? Needs::Nothing][0],
            body: |backend, job, core, effort| {
                let one_sided = matches!(stringify!($group), "active" | "regions" | "atomics" | "recovery" | "background");
                Trial::play(Pml::start(backend, job, core)?, effort, one_sided, $group::$rule)
            },
        },)*)*]
    };
}

pub(crate) fn all<B: Backend>() -> Vec<Case<B>> {
    cases! {
        matching {
            a_message_arrives_whole_with_its_source_tag_and_length,
            messages_from_one_sender_never_overtake,
            the_earliest_posted_receive_wins,
            a_receive_takes_only_its_own_tag,
            a_receive_takes_only_its_own_source,
            a_wildcard_gets_every_senders_messages_in_order,
            order_holds_while_wildcards_come_and_go,
            an_empty_message_never_touches_its_pointer,
            the_null_process_completes_at_once_in_every_form,
            a_message_of_over_four_gibibytes_arrives_whole
                needs Needs::LongEffort,
        }
        modes {
            every_mode_delivers_when_blocking_and_frees_the_buffer,
            every_mode_delivers_when_non_blocking,
            every_mode_sends_what_the_buffer_holds_at_each_start,
            a_synchronous_send_waits_for_a_receive_and_not_for_a_probe,
            a_buffered_send_needs_no_receive_and_copies_at_once,
            a_buffered_send_without_room_says_what_it_needs,
            a_queue_may_have_its_own_pool_whose_flush_waits_for_earlier_messages,
            a_buffered_send_fits_whenever_the_unsent_messages_leave_room,
            a_ring_of_sendrecvs_does_not_deadlock,
        }
        memory {
            constants_and_read_only_pages_can_be_sent_in_every_mode,
            new_pages_at_an_old_address_are_the_ones_used,
            buffers_stay_the_parents_when_it_forks,
        }
        requests {
            testing_in_a_loop_makes_progress,
            a_timeout_leaves_the_request_live,
            all_any_and_some_complete_just_what_has_finished,
            raw_sets_pass_over_null_and_inactive_requests,
            persistent_requests_start_together_any_number_of_times,
            dropping_a_send_does_not_stop_it,
            freeing_a_raw_receive_does_not_stop_it,
            a_stale_handle_is_an_error,
            the_completion_queue_returns_each_word_once,
        }
        cancel {
            a_cancelled_receive_consumes_no_message,
            cancelling_one_receive_leaves_its_twins_in_order,
            a_receive_that_has_matched_is_delivered_and_cancels_no_other,
            a_receive_whose_message_is_half_here_cancels_no_other,
            a_receive_behind_many_others_has_matched_what_had_arrived,
            a_cancel_that_races_a_message_loses_nothing,
            a_send_is_cancelled_and_never_received_or_else_completes,
            withdrawing_a_send_removes_that_message_and_no_twin,
            a_send_to_self_is_cancelled_within_the_call_and_its_twins_keep_their_order,
            a_send_that_a_matched_probe_holds_finishes_when_it_is_received,
        }
        probes {
            a_probe_reports_what_the_receive_would_get_and_changes_nothing,
            a_probe_does_not_see_what_a_posted_receive_gets,
            probing_in_a_loop_makes_progress,
            a_matched_probe_keeps_its_message_from_everyone_else,
            dropping_a_probed_message_discards_it_and_releases_the_sender,
        }
        errors {
            a_message_that_does_not_fit_is_consumed_and_reported_in_full,
            every_receive_form_reports_truncation_and_gives_its_buffer_back,
            a_bad_rank_or_tag_is_refused_before_anything_is_sent,
            the_largest_tag_rank_and_context_work_and_one_more_is_refused,
            a_malformed_address_is_refused,
        }
        communicators {
            communicators_never_see_each_others_messages,
            no_wildcard_sees_internal_traffic,
            nobody_leaves_a_barrier_before_everyone_has_entered,
            split_groups_by_color_and_orders_by_key,
            ranks_that_have_used_different_ids_agree_on_one,
            a_message_may_arrive_before_its_communicator_exists,
            closing_lets_pending_operations_finish,
            closing_reports_what_was_never_received_and_releases_its_sender,
            a_send_to_a_rank_that_has_closed_is_released_and_reported,
            running_out_of_contexts_fails_on_every_rank_until_some_are_closed
                needs Needs::FreeContexts(communicators::FEW_IDS),
            a_reused_context_holds_no_message_of_its_last_life
                needs Needs::FreeContexts(communicators::FEW_IDS),
        }
        layouts {
            every_layout_arrives_in_every_other,
            a_layout_takes_a_shorter_message_and_refuses_a_longer_one,
            a_layout_of_many_chunks_arrives_whole,
            layouts_work_in_every_send_mode_and_receive_form,
            a_receive_into_a_layout_can_be_cancelled,
            a_layout_outside_its_buffer_is_refused_before_anything_moves,
            a_long_strided_message_needs_under_16_mebibytes_more,
        }
        typed {
            a_message_that_ends_inside_an_element_is_consumed_and_fails,
            uninitialised_memory_shows_just_the_message,
            uninitialised_memory_shows_nothing_after_a_truncation_or_a_cancel,
            a_message_of_unknown_length_arrives_up_to_the_cap,
        }
        scopes {
            a_scope_waits_for_requests_that_were_dropped_or_forgotten,
            a_scope_fails_with_an_error_that_nobody_waited_for,
            a_scope_that_fails_or_panics_leaves_nothing_on_its_buffers,
            a_set_mixes_kinds_of_request_and_types_of_buffer,
            a_forgotten_request_keeps_its_buffer_alive,
        }
        futures {
            requests_and_matched_probes_can_be_awaited,
            an_idle_future_sleeps_until_its_message_comes
                needs Needs::NoTimeouts,
            a_sleeping_future_wakes_for_a_message_from_its_own_rank
                needs Needs::NoTimeouts,
            a_future_that_is_never_polled_again_holds_up_no_other,
            the_loser_of_a_select_is_recalled_with_its_message_or_reported,
        }
        threads {
            every_thread_sends_and_receives_at_once,
            threads_that_probe_for_anything_get_each_message_once,
            a_sleeping_thread_wakes_for_another_threads_send
                needs Needs::NoTimeouts,
            threads_that_never_rest_starve_no_other,
            requests_are_finished_or_dropped_by_any_thread,
            threads_duplicate_different_communicators_at_once,
            finalizing_ends_the_waits_of_other_threads,
            each_thread_fills_its_own_partitions,
        }
        insight {
            counters_follow_messages_bytes_and_requests,
            a_dump_shows_what_waits_and_consumes_nothing,
            a_wait_that_stalls_is_reported_once
                needs Needs::StallAfter(insight::STALL),
        }
        floods {
            a_flood_arrives_in_order_though_its_last_message_is_awaited_first,
            ranks_that_flood_each_other_do_not_deadlock,
            more_receives_than_a_fabric_has_entries_match_last_first,
            more_long_sends_than_a_fabric_has_entries_match_last_first,
            one_old_message_does_not_hold_up_a_stream,
        }
        allowances {
            a_standard_send_waits_only_once_the_allowance_is_spent
                needs Needs::Allowance(allowances::ALLOWANCE),
            buffering_within_half_the_allowance_never_deadlocks
                needs Needs::Allowance(allowances::ALLOWANCE),
            sends_behind_a_flood_are_released_once_it_has_been_received
                needs Needs::Allowance(allowances::ALLOWANCE),
            sends_over_the_allowance_keep_their_order_in_every_mode_and_form
                needs Needs::Allowance(allowances::ALLOWANCE),
        }
        collectives {
            broadcast_gather_and_scatter_work_from_any_root
                needs Needs::LongFrom(collectives::LONG_FROM),
            allgather_and_alltoall_put_every_block_in_its_place
                needs Needs::LongFrom(collectives::LONG_FROM),
            neighbours_exchange_in_the_order_of_their_lists,
            reductions_combine_in_rank_order
                needs Needs::LongFrom(collectives::LONG_FROM),
            the_usual_operations_give_every_rank_the_same_bits,
            several_advance_at_once_in_any_wait_and_after_their_communicator_closes
                needs Needs::LongFrom(collectives::LONG_FROM),
            persistent_ones_start_in_any_order_on_what_their_buffers_hold,
            bad_arguments_start_nothing_and_lengths_that_disagree_are_an_error
                needs Needs::LongFrom(collectives::LONG_FROM),
            one_that_is_cancelled_releases_its_senders_and_cannot_start_again,
            gathers_to_a_slow_root_stay_within_the_allowance
                needs Needs::Allowance(allowances::ALLOWANCE),
            the_raw_tier_has_them_on_its_own_queues_and_among_some_ranks
                needs Needs::OwnContext,
            communicators_are_duplicated_in_the_background_and_split_by_host,
            buffers_with_gaps_and_two_groups_work_on_the_raw_tier
                needs Needs::LongFrom(collectives::LONG_FROM),
        }
        progress {
            a_wait_that_has_gone_to_sleep_wakes_for_its_peer
                needs Needs::NoTimeouts,
            a_long_send_advances_while_its_sender_makes_only_short_ones,
            the_hook_can_send_what_a_blocked_receive_waits_for,
            the_raw_hook_runs_in_raw_waits,
            a_hook_that_panics_stays_and_leaves_no_receive_on_a_borrowed_buffer,
            a_wait_sees_the_condition_that_the_hook_makes_true,
            a_reduction_in_the_hook_advances_while_its_rank_is_blocked,
        }
        lifecycle {
            adding_a_known_peer_changes_nothing_and_a_member_cannot_be_removed,
            finalizing_delivers_to_the_receives_that_are_still_posted,
            finalizing_reports_what_nobody_received_and_does_not_hang_on_it,
            finalizing_counts_a_flood_that_nobody_received,
            the_embedder_opens_and_reuses_a_context_of_its_own
                needs Needs::OwnContext,
        }
        active {
            a_message_of_any_length_and_layout_reaches_its_handler,
            floods_keep_each_senders_order_and_every_message_is_answered,
            messages_wait_for_their_handler_within_a_bound_and_are_then_reported
                needs Needs::KeepActive(active::KEPT),
            finalizing_waits_for_messages_that_handlers_keep_passing_on,
            every_thread_sends_and_waits_for_its_own_handler,
        }
        regions {
            puts_and_gets_move_just_their_bytes_at_any_offset,
            a_flush_covers_every_put_before_it_and_so_does_finalizing,
            a_bad_range_right_or_descriptor_is_refused_with_nothing_written,
            a_guarded_region_refuses_strangers_and_stale_descriptors,
            regions_come_and_go_up_to_their_limit,
            constants_and_read_only_pages_can_be_put,
            every_peer_says_how_it_is_reached,
            either_side_of_a_put_or_a_get_may_have_gaps,
            a_dynamic_region_has_just_what_is_attached,
            neighbours_map_a_shared_region_and_need_nothing_of_its_owner,
        }
        atomics {
            each_atomic_changes_just_its_word_and_fetches_the_old_one,
            ranks_that_add_to_one_counter_lose_nothing,
            accumulates_and_atomics_on_the_same_elements_lose_nothing,
            accumulates_keep_their_order_whatever_their_layouts,
            a_misaligned_or_forbidden_update_is_refused_with_nothing_written,
            a_mapped_region_is_read_and_updated_while_its_owner_computes,
        }
        partitioned {
            each_side_has_its_own_partitions_and_they_leave_in_any_order,
            a_ready_partition_arrives_without_the_others,
            an_empty_partition_waits_for_its_sender_too,
            they_match_in_the_order_of_their_making_and_no_plain_receive,
            either_buffer_may_have_gaps_and_a_short_one_is_truncated,
            a_bad_partition_is_refused_and_marks_nothing,
        }
        recovery {
            revoking_ends_what_is_pending_and_what_follows_on_every_rank,
            all_agree_on_the_and_of_their_flags_revoked_or_not,
            a_revoked_communicator_shrinks_to_one_that_works,
        }
        background {
            sixteen_mebibytes_arrive_while_the_program_sleeps
                needs Needs::ProgressThread,
            an_allreduce_on_a_shared_instance_ends_while_the_program_sleeps
                needs Needs::ProgressThread,
            a_sleeping_rank_handles_messages_and_serves_its_regions
                needs Needs::ProgressThread,
        }
        model {
            random_programs_give_what_the_model_of_matching_allows,
        }
    }
}
