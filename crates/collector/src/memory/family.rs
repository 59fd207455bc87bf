//! Processes that one has forked, and how their shared pages are dealt out between two readings.
//!
//! A fork, a copy or an exit changes what a page counts for in every process that has it, and moves no figure of
//! theirs. What the family's shared pages amount to is known, though, and is dealt out anew.

use super::pages::{Pages, Use, Uses, fraction};

/// What a child has just after its fork. The parent still counts all of it, until [`settle`].
pub(super) fn fork(parent: &mut Uses) -> Uses {
    let mut child = Uses::default();
    for purpose in Use::ANONYMOUS {
        let pages = &mut parent[purpose];
        *pages = Pages { private: 0, shared: pages.resident(), share: pages.own() };
        child[purpose].shared = pages.shared;
    }
    child
}

/// Makes so many bytes of what a member shared its own. The originals are still there, so its share stays.
pub(super) fn copy(member: &mut Uses, bytes: u64) {
    let shared = member.anonymous().shared;
    for purpose in Use::ANONYMOUS {
        let pages = &mut member[purpose];
        let copied = fraction(pages.shared, bytes.min(shared), shared);
        pages.shared -= copied;
        pages.private += copied;
    }
}

/// Deals out the shares of `members`, and those that the members who have ended have `left`.
pub(super) fn settle(members: &mut [&mut Uses], left: &Uses) {
    for purpose in Use::ANONYMOUS {
        let mut pool = members.iter().map(|member| member[purpose].share).sum::<u64>() + left[purpose].share;
        members.sort_by_key(|member| std::cmp::Reverse(member[purpose].shared));
        // What one has beyond all others, it has alone.
        let second = members.get(1).map_or(0, |member| member[purpose].shared);
        if let Some(first) = members.first_mut() {
            let alone = first[purpose].shared - second;
            first[purpose].shared = second;
            first[purpose].private += alone;
            pool = pool.saturating_sub(alone);
        }
        // A reading may have counted a child that had yet to announce itself, and left too little. And a page that is
        // shared is so by two at least.
        deal(members, purpose, pool.max(second), 2);
    }
    for purpose in Use::OF_FILES.into_iter().filter(|&purpose| left[purpose].share != 0) {
        let pool = members.iter().map(|member| member[purpose].share).sum::<u64>() + left[purpose].share;
        deal(members, purpose, pool, 1);
    }
    // Shared memory is the family's own, as libraries are not. So it has all that any one member has.
    if members.len() > 1 {
        let most = members.iter().map(|member| member[Use::Shared].resident()).max();
        raise_shared_memory(members, most.unwrap_or(0));
    }
}

/// Makes the members' shared memory add up to `bytes`, if it is less.
pub(super) fn raise_shared_memory(members: &mut [&mut Uses], bytes: u64) {
    if members.iter().map(|member| member[Use::Shared].own()).sum::<u64>() < bytes {
        let private: u64 = members.iter().map(|member| member[Use::Shared].private).sum();
        deal(members, Use::Shared, bytes - private, 1);
    }
}

fn deal(members: &mut [&mut Uses], purpose: Use, pool: u64, fewest_sharers: u64) {
    let all: u64 = members.iter().map(|member| member[purpose].shared).sum();
    for member in members {
        member[purpose].share = fraction(pool.min(all / fewest_sharers), member[purpose].shared, all);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled<const N: usize>(members: &mut [Uses; N], left: &Uses) -> [u64; N] {
        settle(&mut members.each_mut(), left);
        members.map(|member| member.anonymous().own())
    }

    fn holding(bytes: u64) -> Uses {
        let mut uses = Uses::default();
        uses[Use::Allocator].private = bytes;
        uses
    }

    #[test]
    fn forks_copies_and_exits_keep_each_page_counted_once() {
        let (mut parent, none) = (holding(1200), Uses::default());
        let (first, second) = (fork(&mut parent), fork(&mut parent));
        let mut three = [parent, first, second];
        assert_eq!(settled(&mut three, &none), [400, 400, 400]);

        copy(&mut three[2], 1200);
        assert_eq!(settled(&mut three, &none), [600, 600, 1200]);

        let [parent, first, second] = three;
        assert_eq!(settled(&mut [parent, second], &first), [1200, 1200]);
    }

    #[test]
    fn a_parent_that_was_read_between_a_fork_and_its_news_loses_nothing() {
        let mut parent = Uses::default();
        parent[Use::Allocator] = Pages { private: 0, shared: 1000, share: 500 };
        let child = fork(&mut parent);
        assert_eq!(settled(&mut [parent, child], &Uses::default()), [500, 500]);
    }

    #[test]
    fn a_page_that_one_of_two_copies_is_shared_by_neither() {
        let mut parent = holding(1000);
        let child = fork(&mut parent);
        let mut both = [parent, child];
        both.iter_mut().for_each(|member| copy(member, 300));
        assert_eq!(settled(&mut both, &Uses::default()), [650, 650]);
    }

    #[test]
    fn a_brief_child_takes_nothing_from_a_parent_that_has_outgrown_an_older_one() {
        let mut parent = holding(10);
        let helper = fork(&mut parent);
        parent[Use::Allocator].private += 5000;
        let brief = fork(&mut parent);
        assert_eq!(settled(&mut [parent, helper], &brief), [5005, 5]);
    }
}
