//! Reports, ready-made views and reconciling.

use std::fs;

use serde_json::{Value, json};

use crate::rig::*;

/// The named fields of each line that a command prints.
pub async fn lines(rig: &Rig, command: &str, fields: &str) -> Value {
    pick(&rig.ask(command).await, fields)
}

/// The named fields of each line of a list.
pub fn pick(printed: &Value, fields: &str) -> Value {
    let pick = |line: &Value| Value::from_iter(fields.split(' ').map(|field| line[field].clone()));
    printed.as_array().unwrap_or_else(|| panic!("{printed}")).iter().map(pick).collect()
}

async fn groups_by_any_field_and_date(rig: Rig) {
    rig.set_time("2027-01-31T18:15:00Z");
    rig.chat().naming("tags", "team=search,env=prod").naming("run", "r1").times(3).await;
    rig.set_time("2027-01-31T18:45:00Z");
    rig.chat().user("bo:b 李").naming("org", "acme").await;
    rig.set_time("2027-02-01T03:00:00Z");
    rig.chat().model("cheap").await;

    let report = async |flags: &str, field: &str| {
        lines(&rig, &format!("report {flags}"), &format!("{field} calls cost_usd")).await
    };
    assert_eq!(report("--by user", "user").await, json!([["ada", 4, 0.021], ["bo:b 李", 1, 0.01]]));
    assert_eq!(report("--by tag:team", "tag:team").await, json!([["search", 3, 0.02], [null, 2, 0.011]]));
    assert_eq!(report("--by run", "run").await, json!([["r1", 3, 0.02], [null, 2, 0.011]]));
    assert_eq!(
        report("--by limit,outcome", "limit outcome").await,
        json!([[null, "served", 4, 0.031], ["monthly", "refused", 1, 0]])
    );
    assert_eq!(report("--by month", "month").await, json!([["2027-01", 4, 0.03], ["2027-02", 1, 0.001]]));
    assert_eq!(
        report("--by month,key --tz America/New_York", "month key").await,
        json!([["2027-01", "web", 5, 0.031]])
    );
    assert_eq!(
        report("--by day --tz Asia/Kolkata", "day").await,
        json!([["2027-01-31", 3, 0.02], ["2027-02-01", 2, 0.011]])
    );
    assert_eq!(report("--by org --from 2027-01-31T18:20 --to 2027-02", "org").await, json!([["acme", 1, 0.01]]));
    assert_eq!(report("--by model --user ada --from 2027-02", "model").await, json!([["cheap", 1, 0.001]]));

    let usage = |query: &str| rig.admin(&format!("GET /admin/usage?{query}"), Value::Null);
    assert_eq!(
        usage("by=day,user&from=2027-01-31").await.json(),
        rig.ask("report --by day,user --from 2027-01-31").await
    );
    for bad in ["by=usr", "user=%00", "from=soon", "tz=Mars", "view=limits&by=user", "from=2027-02&to=2027-01"] {
        let answer = usage(bad).await;
        assert_eq!((answer.status, &answer.error()["code"]), (400, &json!("invalid_request")), "{bad}");
    }
}

#[tokio::test]
async fn a_report_groups_by_any_field_and_date() {
    groups_by_any_field_and_date(Rig::start(budget("limit: $0.02")).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn so_does_one_on_postgres() {
    groups_by_any_field_and_date(Rig::on_postgres(budget("limit: $0.02")).await).await;
}

#[tokio::test]
async fn the_views_answer_their_questions() {
    let ladder = monthly("limit: $0.012, degrade: [{ at: 50%, model: { standard: cheap } }]");
    let policy = plan(&ladder).and_plan("pro", "price: $0.10, governors: { rate: { rate: 3 requests/min } }");
    let rig = Rig::start(policy).await;
    for month in ["01", "02", "04"] {
        rig.set_time(&format!("2027-{month}-15T12:00:00Z"));
        assert_eq!(rig.chat().times(4).await, [200, 200, 200, 402]);
    }
    rig.chat().user("bob").await;
    rig.chat().user("cy").naming("plan", "pro").times(5).await;
    rig.chat().user("di").naming("plan", "pro").times(2).await;

    let view = async |name: &str, fields: &str| lines(&rig, &format!("report --view {name}"), fields).await;
    assert_eq!(
        view("hit-rate", "plan users users_at_ceiling hit_percent").await,
        json!([["free", 2, 1, 50], ["pro", 2, 0, 0]])
    );
    assert_eq!(
        view("limits", "kind limit degraded refused").await,
        json!([["ceiling", "monthly", 6, 3], ["governor", "rate", 0, 2]])
    );
    assert_eq!(view("repeat-hitters", "user months months_in_a_row").await, json!([["ada", 3, 2]]));
    assert_eq!(view("margins", "month name cost_percent").await, json!([["2027-04", "cy", 30]]));
    assert_eq!(view("savings", "model_asked calls cost_usd saved_usd").await, json!([["standard", 6, 0.006, 0.054]]));
}

#[tokio::test]
async fn an_empty_ledger_says_what_to_do() {
    let site = Site::new(roomy(), json!({})).await;
    for command in ["report", "report --view savings", "recommend", "replay --policy policy.yaml"] {
        let finished = site.run(command);
        assert!(finished.code == Some(0) && finished.stderr.contains("no calls yet"), "{finished:?}");
    }
    assert_eq!(site.run("report --by usr").code, Some(2));
}

#[tokio::test]
async fn reconcile_reveals_traffic_that_went_round_the_gateway() {
    let rig = Rig::start(roomy()).await;
    rig.chat().times(3).await;
    rig.rows(3).await;
    let export = "date,line_item,cost\n2027-01-15,\"standard-2027-01-01, output\",0.02\n2027-01-15,Standard,0.01\n";
    fs::write(rig.site.path("bill.csv"), export).unwrap();
    assert_eq!(rig.site.run("reconcile bill.csv").code, Some(0));

    fs::write(rig.site.path("bill.csv"), format!("{export}2027-01-15,standard,0.01\n2027-01-16,other,5\n")).unwrap();
    assert_eq!(rig.site.run("reconcile bill.csv").code, Some(1));
    assert_eq!(
        lines(&rig, "reconcile bill.csv", "day model difference_usd finding").await,
        json!([["2027-01-15", "standard", 0.01, "provider_higher"], ["2027-01-16", "other", 5, "provider_higher"]])
    );

    // Each of Anthropic's rows is rounded, so four of them can be a cent out between them.
    let rounded = "usage_date_utc,model,cost_usd\n".to_owned() + &"2027-01-15,standard,0.01\n".repeat(4);
    fs::write(rig.site.path("bill.csv"), rounded).unwrap();
    assert_eq!(rig.site.run("reconcile bill.csv").code, Some(0));
    assert_eq!(rig.site.run("reconcile policy.yaml").code, Some(2));
}

#[tokio::test]
async fn reconcile_asks_which_provider_an_export_is_from_if_it_could_be_either() {
    let rig = Rig::with_anthropic(roomy(), json!({})).await;
    rig.chat().await;
    rig.chat().model("claude").await;
    let provider = rig.rows(2).await[0].provider.clone().unwrap();
    fs::write(rig.site.path("bill.csv"), "date,cost\n2027-01-15,0.01\n").unwrap();
    let unclear = rig.site.run("reconcile bill.csv");
    assert!(unclear.code == Some(2) && unclear.stderr.contains("--provider"), "{unclear:?}");
    assert_eq!(rig.site.run(&format!("reconcile bill.csv --provider {provider}")).code, Some(0));
}
