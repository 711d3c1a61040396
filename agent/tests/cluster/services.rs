//! A Service, from its manifest to real traffic.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, TcpStream},
    time::Duration,
};

use coracle_testkit::{Registry, TestImage};
use k8s_openapi::api::core::v1::{Pod, Service};
use serde_json::json;

use crate::{harness::*, network::listen_in};

#[tokio::test]
async fn a_service_refuses_until_it_has_a_pod_and_serves_while_coracle_is_down() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 8080, "targetPort": 80}]});
        let service = object(json!({"metadata": {"name": "web"}, "spec": spec}));
        let service = server.api::<Service>().create(&Default::default(), &service).await.unwrap();
        let address: Ipv4Addr = service.spec.unwrap().cluster_ip.unwrap().parse().unwrap();
        let dial = || {
            let stream = TcpStream::connect_timeout(&(address, 8080).into(), Duration::from_secs(2));
            stream.map(drop).map_err(|error| error.kind())
        };
        let is_refused = async || (dial() == Err(ErrorKind::ConnectionRefused)).then_some(());
        eventually("the Service refuses", is_refused).await;

        let main = json!({"name": "main", "image": image, "command": ["sh", "-c", "echo $$$$; sleep 600"]});
        let spec = json!({"hostPID": true, "terminationGracePeriodSeconds": 1, "containers": [main]});
        let pod = object(json!({"metadata": {"name": "p", "labels": {"app": "web"}}, "spec": spec}));
        server.api::<Pod>().create(&Default::default(), &pod).await.unwrap();
        server.pod_in("p", "Running").await;
        let _listener = listen_in(server, "p").await;
        eventually("the Service leads to its pod", async || dial().ok()).await;

        server.kill();
        let while_down = dial();
        *server = Server::start(&site, &[]).await;
        assert_eq!((while_down, dial()), (Ok(()), Ok(())));

        server.api::<Pod>().delete("p", &Default::default()).await.unwrap();
        eventually("the pod is gone", async || server.pods("").await.is_empty().then_some(())).await;
        eventually("the Service refuses again", is_refused).await;
    })
    .await;
}
