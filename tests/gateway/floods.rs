//! What a caller can make the gateway write, by varying what its calls say.

use futures_util::future::join_all;
use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn refusals_fold_whatever_they_name() {
    let rig = Rig::start(roomy()).await;
    rig.administer("PATCH /admin/users/ada", json!({ "blocked": true })).await;
    let began = std::time::Instant::now();
    let varied = (0..200).map(|number| {
        let call = rig.chat().key(USER_KEY).model(&format!("model-{number}"));
        call.naming("tags", &format!("env=prod,n={number}")).header("session-id", &number.to_string()).status()
    });
    assert!(!join_all(varied).await.contains(&200));
    let (rows, seconds) = (rig.rows(200).await, began.elapsed().as_secs() as usize + 2);
    assert!(rows.len() <= 11 * seconds, "{} rows", rows.len());
    for row in rows.iter().filter(|row| row.count > 1) {
        assert_eq!((row.user.as_deref(), &row.run, &row.model_requested), (Some("ada"), &None, &None));
        assert_eq!(json!(row.tags), json!({ "env": "prod" }));
    }
}

#[tokio::test]
async fn refusals_of_many_users_behind_one_key_stay_each_users_own() {
    let rig = Rig::start(budget("limit: $0")).await;
    join_all((0..240).map(|number| rig.chat().user(&format!("user{}", number % 60)).status())).await;
    rig.rows(240).await;
    let lines = rig.ask("report --by user").await;
    let refused: Vec<_> = lines.as_array().unwrap().iter().map(|line| line["refused"].as_u64().unwrap()).collect();
    assert_eq!(refused, [4; 60]);
}
