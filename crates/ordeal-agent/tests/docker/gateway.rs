//! Tunnels, the token and files.

use std::io::ErrorKind;

use ordeal_agent::launch::HOLDER_PORT;
use ordeal_agent::{Error, Gateway, Token};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::stack::Stack;

#[tokio::test]
async fn tunnels_behave_like_sockets_and_need_the_token() {
    let mut stack = Stack::start().await;
    stack.add(&["web"], &[]).await;
    let gateway = &stack.gateway;
    let mut web = stack.puppet("web").await;

    assert_eq!(gateway.connect("web", 81).await.unwrap_err(), Error::Refused("web:81".into()));
    // A name with an empty label is turned down by the resolver itself, so no query leaves the network.
    assert_eq!(gateway.connect("no..such", 80).await.unwrap_err(), Error::Unresolved("no..such".into()));

    web.does("listen [::]:80").await;
    let mut tunnel = gateway.connect("web", 80).await.unwrap();
    web.does("accept").await;
    tunnel.write_all(b"ask").await.unwrap();
    tunnel.shutdown().await.unwrap();
    assert_eq!([web.says("recv").await, web.says("recv").await], ["got ask", "end"]);
    web.does("send answer").await;
    web.does("close").await;
    let mut text = String::new();
    tunnel.read_to_string(&mut text).await.unwrap();
    assert_eq!(text, "answer");

    let mut tunnel = gateway.connect("web", 80).await.unwrap();
    web.does("accept").await;
    tunnel.write_all(b"ask").await.unwrap();
    web.does("send half an ans").await;
    web.does("reset").await;
    let mut bytes = Vec::new();
    assert_eq!(tunnel.read_to_end(&mut bytes).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(bytes, b"half an ans");

    drop(gateway.connect("web", 80).await.unwrap());
    web.does("accept").await;
    assert_eq!(web.says("recv").await, "end");

    for port in [4317, 4318] {
        web.does(&format!("connect gateway:{port}")).await;
        web.does("send spans").await;
        web.does("shut").await;
        let (mut exporter, mut text) = (gateway.accept_telemetry().await.unwrap(), String::new());
        exporter.read_to_string(&mut text).await.unwrap();
        exporter.write_all(format!("took {text}").as_bytes()).await.unwrap();
        assert_eq!(web.says("recv").await, "got took spans");
    }
    assert_eq!(gateway.observe().await.unwrap().calls, []);

    let stranger = |address| Gateway::new(address, Token::new("another run's"));
    assert_eq!(stranger(stack.address).connect("web", 80).await.unwrap_err(), Error::Denied);
    let to_holder = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, mut tunnel) =
        (to_holder.local_addr().unwrap(), gateway.connect("web", HOLDER_PORT).await.unwrap());
    tokio::spawn(async move {
        tokio::io::copy_bidirectional(&mut to_holder.accept().await?.0, &mut tunnel).await
    });
    assert_eq!(stranger(address).observe().await.unwrap_err(), Error::Denied);
}

#[tokio::test]
async fn a_volume_is_read_and_restored_exactly() {
    const LIST: &str = "find . | sort | xargs stat -c '%N %F %a %u:%g %h'; find . ! -type l | sort | xargs stat -c %y; \
                        find . -type f | sort | xargs md5sum";
    let stack = Stack::start().await;
    let gateway = &stack.gateway;
    let before = stack.in_volume(&format!(
        "mkdir -p db/empty gone; echo kept > db/kept; echo aaaa > db/sly; echo x > gone/file; echo y > mode; echo z > kind
         seq 300000 > big; ln big twin; ln -s db/kept near; ln -s /proc/version far
         chown -R 70:71 db; chown -h 5:6 near; chown 70:71 .; chmod 700 . db; chmod 4750 db/kept; {LIST}"
    ));
    let read = async |path: &str| gateway.read_file(&format!("/volumes/data/{path}")).await;
    assert_eq!(read("near").await.unwrap().unwrap(), b"kept\n");
    let numbers: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    assert!(read("big").await.unwrap().unwrap() == numbers.as_bytes());
    assert_eq!(read("absent").await, Ok(None));
    for path in ["far", "../../ordeal-agent", "db"] {
        assert!(matches!(read(path).await, Err(Error::Invalid(_))), "{path}");
    }
    assert!(matches!(gateway.restore("/volumes/data").await, Err(Error::Invalid(_))));

    gateway.snapshot("/volumes/data").await.unwrap();
    for _ in 0..2 {
        let damaged = stack.in_volume(&format!(
            "touch -r db/sly stamp; echo bbbb > db/sly; touch -r stamp db/sly
             rm -r gone kind near; mkdir -p kind/inner; ln -s /volumes gone; echo more >> twin; chmod 600 mode; chmod 755 .
             mkfifo pipe; {LIST}"
        ));
        assert_ne!(damaged, before);
        gateway.restore("/volumes/data").await.unwrap();
        assert_eq!(stack.in_volume(LIST), before);
    }
}
