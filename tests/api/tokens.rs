//! Whoever has one ticket, and so one token, must not be able to work out another.

use std::collections::HashSet;
use std::sync::mpsc;

use tenure::memory::MemoryBackend;

use crate::fixtures::spied_on;

#[tokio::test(start_paused = true)]
async fn the_tokens_of_one_locks_have_no_part_in_common_and_no_pattern() {
    let (seen, tokens) = mpsc::channel();
    let locks = spied_on(&MemoryBackend::new(), move |method, claim| {
        if method == "try_acquire" {
            seen.send(u128::from_str_radix(&claim.token.to_string(), 16).unwrap()).unwrap();
        }
    });
    for _ in 0..1000 {
        locks.try_lock("a").await.unwrap().unwrap().release().await.unwrap();
    }
    let tokens: Vec<u128> = tokens.try_iter().collect();
    assert_eq!(tokens.len(), 1000);

    let between_neighbours = |compare: fn(u128, u128) -> u128| -> Vec<u128> {
        tokens.windows(2).map(|pair| compare(pair[1], pair[0])).collect()
    };
    assert_random("tokens", &tokens);
    assert_random("steps from one token to the next", &between_neighbours(u128::wrapping_sub));
    assert_random("changes from one token to the next", &between_neighbours(|a, b| a ^ b));
}

/// A thousand random numbers fail this less than once in 10^12 runs.
fn assert_random(what: &str, numbers: &[u128]) {
    for bit in 0..128 {
        let ones = numbers.iter().filter(|&number| number >> bit & 1 == 1).count();
        assert!((350..=650).contains(&ones), "bit {bit} is set in {ones} of the {what}");
    }
    let halves = numbers.iter().flat_map(|&number| [number as u64, (number >> 64) as u64]);
    assert_eq!(halves.collect::<HashSet<_>>().len(), 2 * numbers.len(), "{what} share a half");
}
