//! What any backend must do, said through the trait alone. A backend joins with a [`Harness`] and one `suite!` line.

pub mod cases;
pub mod model;

use std::sync::Arc;

use coracle_store::Store;

pub trait Harness: Sized {
    /// False if the machine lacks what it needs, which it then says.
    fn is_available() -> bool {
        true
    }
    /// An empty store.
    async fn open() -> Self;
    fn store(&self) -> Arc<dyn Store>;
    /// The same data in a new run. The caller has dropped the stores that it was given.
    async fn restart(self) -> Self;
    /// Forgets the history so far.
    async fn compact(&self);
}

macro_rules! suite {
    ($name:ident, $harness:ty, $test:meta) => {
        mod $name {
            crate::contract::suite!(@each $harness, $test,
                cases::a_write_happens_only_if_its_condition_holds,
                cases::one_of_many_racing_writers_wins,
                cases::names_are_plain_text_in_byte_order,
                cases::later_pages_show_the_revision_of_the_first,
                cases::large_values_come_back_whole,
                cases::a_touch_is_seen_like_any_update,
                cases::a_watch_delivers_its_range_with_previous_values,
                cases::progress_never_passes_an_undelivered_event,
                cases::a_cancelled_wait_loses_nothing,
                cases::revisions_outside_the_history_are_gone,
                cases::a_restart_keeps_writes_and_reuses_no_revision,
                cases::a_write_happens_only_while_its_guards_hold,
                cases::a_name_has_one_holder_and_a_cancelled_wait_blocks_nobody,
                cases::after_catching_up_every_write_is_waiting,
                cases::a_process_is_among_the_members,
                model::concurrent_clients_see_one_history,
            );
        }
    };
    (@each $harness:ty, $test:meta, $($module:ident::$case:ident,)*) => {$(
        #[$test]
        async fn $case() {
            if <$harness as crate::contract::Harness>::is_available() {
                crate::contract::$module::$case::<$harness>().await;
            }
        }
    )*};
}

pub(crate) use suite;
