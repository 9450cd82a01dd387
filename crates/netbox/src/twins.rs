//! Noticing a second cluster of this name, with which this one would otherwise trade deletions for ever.

use std::collections::BTreeSet;

use crate::{
    mark::Author,
    record::{Record, Table},
    trouble::{Reason, Trouble},
};

/// The records that have our name and another stamp. Those that were there at first are an earlier cluster's.
#[derive(Default)]
pub struct Inheritance(Option<BTreeSet<(Table, i64)>>);

impl Inheritance {
    /// Fails for as long as there is such a record that has appeared since.
    pub fn check<'a>(&mut self, us: &Author, records: impl IntoIterator<Item = &'a Record>) -> Result<(), Trouble> {
        let is_a_namesakes = |record: &&Record| record.mark_of(us).is_some_and(|mark| mark.author != *us);
        let found: Vec<&Record> = records.into_iter().filter(is_a_namesakes).collect();
        let id = |record: &Record| (record.key.table, record.id);
        let is_inherited = |record: &Record| self.0.as_ref().is_none_or(|inherited| inherited.contains(&id(record)));
        let (inherited, new): (Vec<&Record>, Vec<&Record>) = found.into_iter().partition(|record| is_inherited(record));
        self.0 = Some(inherited.into_iter().map(id).collect());
        new.first().map_or(Ok(()), |record| {
            Err(Reason::NameInUse.because(format!(
                "another cluster that is named {} has recorded {}, so this one writes nothing to NetBox; rename the other, and restart cadastre-netbox here",
                us.name, record.key.range
            )))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{east, key, namesake, record};

    #[test]
    fn a_namesakes_record_is_inherited_only_if_it_has_been_there_from_the_start() {
        let by = |author: &Author, id| {
            record(
                id,
                Table::Prefixes,
                "10.0.0.0/24",
                &author.describe_range("lb/a", key(Table::Prefixes, "10.0.0.0/24")),
            )
        };
        let mut inheritance = Inheritance::default();
        for (records, is_fine) in [
            (vec![by(&namesake(), 1)], true),
            (vec![by(&namesake(), 1), by(&east(), 2)], true),
            (vec![by(&namesake(), 1), by(&namesake(), 3)], false),
            (vec![by(&namesake(), 3)], false),
            (vec![by(&east(), 1)], true),
            (vec![by(&namesake(), 1)], false),
        ] {
            assert_eq!(inheritance.check(&east(), &records).is_ok(), is_fine, "{records:?}");
        }
    }
}
