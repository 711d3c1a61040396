use super::*;

async fn node_status(bench: &Bench) -> Value {
    bench.client.get_as::<Value>(&kinds::NODE, &ObjectKey::cluster("n1")).await.unwrap().unwrap()["status"].take()
}

#[tokio::test(start_paused = true)]
async fn the_node_registers_ready_and_repairs_only_its_own_part_of_its_status() {
    let bench = Bench::new().await;
    let status = node_status(&bench).await;
    assert_eq!(
        (&condition(&status, "Ready")["status"], &status["allocatable"]["memory"]),
        (&json!("True"), &json!("3996Mi"))
    );

    let conditions = json!([{"type": "Ready", "status": "Unknown"}, {"type": "Door", "status": "False"}]);
    let patch = json!({"status": {"conditions": conditions, "capacity": {"a.io/dongle": "2"}}});
    bench.write(Write::strategic(&kinds::NODE, ObjectKey::cluster("n1"), &patch).through(Subresource::Status)).await;
    let status = node_status(&bench).await;
    let seen = [
        &condition(&status, "Ready")["status"],
        &condition(&status, "Door")["status"],
        &status["allocatable"]["a.io/dongle"],
    ];
    assert_eq!(seen, ["True", "False", "2"]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_node_sends_only_heartbeats_and_stores_nothing() {
    let bench = Bench::new().await;
    let probed = with(container("main", "run"), json!({"livenessProbe": {"exec": {"command": ["x"]}}}));
    bench.create("steady", json!({"containers": [probed]})).await;
    bench.create("done", one("exit 0 0", "Never")).await;
    pass(5.0).await;
    let (saves, _) = (bench.host.machine.saves(), bench.take_writes());
    pass(3600.0).await;
    let (leases, mut others): (Vec<_>, Vec<_>) =
        bench.take_writes().into_iter().partition(|write| write.contains("/leases/"));
    assert!((346..=360).contains(&leases.len()), "{} renewals", leases.len());
    assert_eq!(others.extract_if(.., |write| write == TOKEN_REQUEST).count(), 1, "only the running pod renews");
    assert_eq!(others, ["PATCH /api/v1/nodes/n1/status"; 12]);
    assert_eq!(bench.host.machine.saves(), saves);
}
