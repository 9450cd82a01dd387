//! How many pods a workload has, and under which names.

use std::ops::RangeInclusive;

/// The size of a workload that exists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scale {
    /// `None` if its kind states none.
    pub replicas: Option<u32>,
    pub surge: u32,
    pub first_ordinal: u32,
    /// The ordinals that it leaves out, in order and without overlap. `None` if it may have gaps that it does not state.
    pub gaps: Option<Vec<RangeInclusive<u32>>>,
}

impl Scale {
    /// How many interchangeable pods may run at once, and so how many addresses they may keep.
    pub fn entitlement(&self) -> Option<usize> {
        let most = |replicas: u32| {
            if replicas == 0 { 0 } else { replicas.saturating_add(self.surge) as usize }
        };
        self.replicas.map(most)
    }

    /// Whether the workload still has a place for the pod of this stable name, while `running` others run.
    pub fn includes(&self, pod_name: &str, running: usize) -> bool {
        let ordinal = pod_name.rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse::<u32>().ok());
        let (Some(ordinal), Some(replicas)) = (ordinal, self.replicas) else { return true };
        let is_inside = self.place_of(ordinal).is_some_and(|place| place < replicas);
        // Where gaps are not stated, only a full set without this name shows that the name is out.
        is_inside || (self.gaps.is_none() && running < replicas as usize)
    }

    /// How many of the workload's ordinals come before this one, unless it is left out.
    fn place_of(&self, ordinal: u32) -> Option<u32> {
        let mut place = ordinal.checked_sub(self.first_ordinal)?;
        for gap in self.gaps.iter().flatten().filter(|gap| *gap.start() <= ordinal && *gap.end() >= self.first_ordinal)
        {
            if gap.contains(&ordinal) {
                return None;
            }
            place = place.saturating_sub(gap.end() - gap.start().max(&self.first_ordinal) + 1);
        }
        Some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn included(scale: &Scale, running: usize) -> Vec<u32> {
        (0..9).filter(|ordinal| scale.includes(&format!("db-{ordinal}"), running)).collect()
    }

    #[test]
    fn stated_gaps_move_the_last_ordinal_up() {
        for (first_ordinal, gaps, expected) in [
            (0, vec![], [0, 1, 2]),
            (0, vec![1..=1], [0, 2, 3]),
            (0, vec![0..=1, 3..=4], [2, 5, 6]),
            (3, vec![0..=0, 2..=3, 5..=5], [4, 6, 7]),
            (0, vec![3..=u32::MAX], [0, 1, 2]),
        ] {
            let scale = Scale { replicas: Some(3), surge: 0, first_ordinal, gaps: Some(gaps) };
            assert_eq!(included(&scale, 0), expected, "{scale:?}");
        }
    }

    #[test]
    fn with_unstated_gaps_a_high_ordinal_is_out_only_once_the_set_is_full_without_it() {
        let scale = Scale { replicas: Some(2), ..Scale::default() };
        assert_eq!(included(&scale, 1).len(), 9);
        assert_eq!(included(&scale, 2), [0, 1]);
        assert!(included(&Scale { replicas: Some(0), ..scale }, 0).is_empty());
    }
}
