//! Surveys, checkpoints that are prepared in slices, and whom a backlog holds up.

use super::*;

impl Desk {
    fn health(&mut self) -> Health {
        let mut survey = Survey::default();
        let mut slices = std::iter::repeat_with(|| self.books.survey(&mut survey, self.time.now));
        slices.find_map(Result::unwrap).unwrap()
    }

    fn add_campaigns(&mut self, count: u32) -> Vec<String> {
        let ids: Vec<_> = (0..count).map(|number| format!("c{number}")).collect();
        ids.iter().for_each(|id| self.put_campaign(id, json!({})));
        ids
    }
}

#[test]
fn overspend_and_unpriced_impressions_are_troubles_until_the_next_day_ends() {
    let mut desk = Desk::new(json!({"budget": {"daily": "1"}}));
    desk.send(priced(Impression, "a", "1005"));
    assert_eq!(desk.health().campaigns_overspent.count, 0, "half a percent is tolerated");
    desk.send(priced(Impression, "b", "995"));
    desk.send(event(Impression, "c"));
    for (wait, count) in [("1s", 1), ("1d", 1), ("1d", 0)] {
        desk.wait(wait);
        desk.restart();
        let health = desk.health();
        assert_eq!([health.campaigns_overspent.count, health.campaigns_unpriced.count], [count; 2]);
        assert_eq!((health.overspend, health.unpriced_impressions), (money("1"), 1));
    }
}

#[test]
fn a_survey_sees_every_campaign_in_slices_and_names_a_few() {
    let mut desk = Desk::new(json!({}));
    for campaign in &desk.add_campaigns(600) {
        desk.send(Event { campaign, ..event(Impression, "a") });
    }
    assert_eq!(desk.books.survey(&mut Survey::default(), START).unwrap(), None);
    let ids = ["c0", "c1", "c2"].map(String::from).into();
    assert_eq!(desk.health().campaigns_unpriced, Trouble { count: 600, ids });
}

#[test]
fn a_checkpoint_gets_prepared_though_every_campaign_keeps_changing() {
    let mut desk = Desk::new(json!({}));
    let (ids, mut lefts) = (desk.add_campaigns(150), Vec::new());
    while lefts.last() != Some(&0) {
        let auction = lefts.len().to_string();
        for campaign in &ids {
            desk.send(Event { campaign, ..priced(Impression, &auction, "1") });
        }
        lefts.push(desk.books.prepare_checkpoint(lefts.last().copied()));
    }
    assert_eq!(lefts, [88, 24, 0]);
    desk.restart();
    desk.audit();
    assert_eq!(desk.account().spend, money("0.45"));
}

#[test]
fn a_backlog_is_for_the_accounts_of_a_new_campaign_or_of_a_new_rate() {
    let mut desk = Desk::new(json!({}));
    desk.put_account("other", json!({}));
    let behind = |desk: &Desk| ["acme", "other"].map(|id| desk.books.account_has_backlog(id));
    for campaign in ["new", "newer"] {
        desk.send(Event { campaign, ..event(Click, "a") });
        desk.put_campaign(campaign, json!({"account": "other"}));
        assert_eq!(behind(&desk), [false, true]);
    }
    assert!(desk.books.campaign_has_backlog("new") && !desk.books.campaign_has_backlog("c"));
    desk.resume();

    desk.send(Event { currency: "EUR", ..priced(Impression, "a", "1") });
    assert_eq!(behind(&desk), [false, false]);
    desk.set_terms(&terms_with_euro("2"));
    assert_eq!(behind(&desk), [true, false]);
    desk.resume();
    assert_eq!(behind(&desk), [false, false]);
}
