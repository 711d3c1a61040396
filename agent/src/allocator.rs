//! Making glibc's allocator hold no more memory than is in use.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Builder;

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const WORTH_RETURNING: u32 = 1 << 20;

/// glibc gives each thread an arena, and raises its thresholds after large frees. Both keep memory that we do not use.
pub fn tune(runtime: &mut Builder) {
    // So it needs no timer, and an idle process stays asleep.
    runtime.on_thread_park(return_free_pages);
    for (parameter, value) in
        [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 512 << 10), (libc::M_TRIM_THRESHOLD, 512 << 10)]
    {
        // SAFETY: mallopt takes no pointer, and no other thread exists yet.
        unsafe { libc::mallopt(parameter, value) };
    }
}

/// Gives back the free pages in the middle of the heap, which a burst leaves behind and glibc would keep for ever.
fn return_free_pages() {
    /// The last look, and the least free bytes since pages were last returned.
    static SEEN: Mutex<Option<(Instant, u32)>> = Mutex::new(None);
    let Some(mut seen) = SEEN.try_lock() else { return };
    let (looked, least) = seen.get_or_insert_with(|| (Instant::now(), 0));
    if looked.elapsed() < BETWEEN_LOOKS {
        return;
    }
    *looked = Instant::now();
    // SAFETY: it takes no pointer, and locks the heap. Its successor would need glibc 2.33.
    let free = unsafe { libc::mallinfo() }.fordblks.cast_unsigned();
    if free.saturating_sub(*least) > WORTH_RETURNING {
        // SAFETY: as above.
        unsafe { libc::malloc_trim(0) };
        *least = free;
    }
    *least = free.min(*least);
}
