//! The manifests of one run, each of which finds the pools as the earlier ones would leave them.

use std::collections::BTreeMap;

use anyhow::Result;
use cadastre_core::{Live, Owner, PoolKind};
use cadastre_ledger::assign::suppose_given;
use cadastre_uses::{Index, document::text, feed::read_live};
use serde_json::Value;

use super::{
    Explainer,
    answer::Answer,
    subject::{Origin, Subject},
};
use crate::output;

/// Each costs a few reads.
const MOST_REPLICAS: u64 = 256;

struct Turns<'a> {
    explainer: &'a Explainer<'a>,
    /// How many addresses the earlier objects would take.
    drawn: usize,
}

/// The answers for each manifest, in the order of the input.
pub async fn explain_all(explainer: &Explainer<'_>, manifests: Vec<(Subject, &Value)>) -> Vec<Result<Vec<Answer>>> {
    let (mut answers, mut new, mut seen) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
    // What would take nothing more is explained before anything is drawn, so that it is not refused for the others' sake.
    for (place, (subject, manifest)) in manifests.into_iter().enumerate() {
        let earlier = *seen.entry(subject.owner.clone()).and_modify(|earlier| *earlier += 1).or_insert(0);
        let renamed = subject.sibling(earlier).filter(|_| earlier > 0 && subject.origin != Origin::Template);
        let is_repeated = earlier > 0 && renamed.is_none();
        let subject = renamed.unwrap_or(subject);
        if !is_repeated && !has_its_addresses(&explainer.session.index(), &subject) {
            new.push((place, subject, manifest));
            continue;
        }
        let answer = explainer.of_manifest(&subject).await.map(|mut answer| {
            answer.notes.extend(
                is_repeated.then(|| "its name comes earlier in the input, so it is explained on its own".into()),
            );
            vec![answer]
        });
        answers.insert(place, answer);
    }
    let mut turns = Turns { explainer, drawn: 0 };
    for (place, subject, manifest) in new {
        answers.insert(place, turns.take(&subject, manifest).await);
    }
    answers.into_values().collect()
}

/// Whether it is stored already, and does not become a load balancer by this manifest.
fn has_its_addresses(index: &Index, subject: &Subject) -> bool {
    if subject.origin == Origin::Template {
        return !text(&subject.object["metadata"]["ownerReferences"][0], &["uid"]).is_empty();
    }
    let is_balancer = subject.object["spec"]["type"] == "LoadBalancer";
    is_numbered(index, &subject.owner)
        && (!is_balancer || is_numbered(index, &subject.owner.in_use(PoolKind::LoadBalancer)))
}

fn is_numbered(index: &Index, owner: &Owner) -> bool {
    index.live(owner).is_some_and(|live| !live.addresses.is_empty())
}

impl Turns<'_> {
    /// The answer for the manifest and, if it is a workload, for the first further replica that would be refused.
    async fn take(&mut self, subject: &Subject, manifest: &Value) -> Result<Vec<Answer>> {
        let mut first = self.explain(subject).await?;
        if !self.draw(subject, &first) || subject.origin != Origin::Template {
            return Ok(vec![first]);
        }
        let replicas = manifest["spec"]["replicas"].as_u64().unwrap_or(1);
        for sibling in (1..replicas.min(MOST_REPLICAS)).filter_map(|number| subject.sibling(number)) {
            let answer = self.explain(&sibling).await?;
            if !answer.is_served() {
                return Ok(vec![first, answer]);
            }
            self.draw(&sibling, &answer);
        }
        if replicas > MOST_REPLICAS {
            first.notes.push(format!("only the first {MOST_REPLICAS} of its {replicas} replicas were tried"));
        }
        Ok(vec![first])
    }

    async fn explain(&self, subject: &Subject) -> Result<Answer> {
        let mut answer = self.explainer.of_manifest(subject).await?;
        if !answer.is_served() && self.drawn > 0 {
            let drawn = output::count(self.drawn, "address");
            answer.notes.push(format!("this counts {drawn} that would go to what comes before it in the input"));
        }
        Ok(answer)
    }

    /// Returns whether it takes anything. An object that is refused one address gets none, and a live one keeps its own.
    fn draw(&mut self, subject: &Subject, answer: &Answer) -> bool {
        let (ledger, before) = (&self.explainer.session.ledger, self.drawn);
        let parts = [answer].into_iter().chain(answer.balancer.as_deref()).filter(|_| answer.is_served());
        for (request, picks) in parts.filter_map(|part| part.draw.as_ref()) {
            if !ledger.read(|index| is_numbered(index, &request.owner)) {
                let object = read_live(request.kind, &subject.object.to_string());
                suppose_given(
                    ledger,
                    request,
                    picks,
                    object.unwrap_or_else(|_| Live::new(request.owner.clone(), "", Vec::new())),
                );
                self.drawn += picks.len();
            }
        }
        self.drawn > before
    }
}
