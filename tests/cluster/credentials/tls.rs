//! Which certificates are accepted, and which are not. The server picks its own by the name asked for.

use serde_json::json;

use super::{Given, Oracle, admin, base64};
use crate::harness::{Process, Protocol, Proxy, until};

#[test]
fn servers_that_kubectl_trusts() {
    let oracle = Oracle::new();
    let pki = &oracle.cluster.pki;
    let port = oracle.cluster.port;
    let bundle =
        [b"# two\r\n".into(), pki.read("other-ca.crt"), b"text\n".into(), pki.read("ca.crt")].concat();
    let crlf = String::from_utf8(pki.read("ca.crt")).unwrap().replace('\n', "\r\n");
    let ipv6 = Proxy::start("[::1]:0", Protocol::Transparent, port);
    for cluster in [
        json!({ "certificate-authority": null, "certificate-authority-data": base64(&bundle) }),
        json!({ "certificate-authority": oracle.write("bundle", &bundle), "tls-server-name": "other.test" }),
        json!({ "certificate-authority": oracle.write("crlf", crlf) }),
        json!({ "server": format!("https://localhost:{port}") }),
        json!({ "server": ipv6.url("https") }),
        json!({ "tls-server-name": "api.test" }),
        json!({ "certificate-authority": pki.path("own.crt"), "tls-server-name": "own.test" }),
        json!({ "certificate-authority": pki.path("server.crt") }),
    ] {
        oracle.set(cluster, admin()).works(Given::default());
    }

    oracle.set(json!({ "certificate-authority": null }), admin());
    let roots = |file| [("SSL_CERT_FILE", file), ("SSL_CERT_DIR", "absent")];
    let ours = pki.path("ca.crt");
    let others = pki.path("other-ca.crt");
    oracle.works(Given { flags: "", env: &roots(&ours) });
    oracle.refused(Given { flags: "", env: &roots(&others) }, "give the certificate authority");

    oracle.set(json!({ "certificate-authority": null, "insecure-skip-tls-verify": true, "tls-server-name": "expired.test" }), admin());
    oracle.works(Given::default());
    assert_eq!(oracle.ours(Given::default()).1.count("! WARN insecure-skip-tls-verify"), 1);
    oracle
        .set(json!({ "insecure-skip-tls-verify": true }), admin())
        .refused(Given::default(), "both set: remove one");
}

#[test]
fn a_pod_reaches_a_bare_ipv6_address() {
    let oracle = Oracle::new();
    let proxy = Proxy::start("[::1]:0", Protocol::Transparent, oracle.cluster.port);
    let mut command = oracle.example("candidate", "a", "");
    oracle.in_pod(&mut command, crate::harness::ADMIN_TOKEN).env("KUBERNETES_SERVICE_HOST", "::1");
    Process::spawn("a", command.env("KUBERNETES_SERVICE_PORT", proxy.address.port().to_string()))
        .expect("leading");
}

#[test]
fn servers_that_it_does_not_trust_get_no_request() {
    let oracle = Oracle::new();
    let pki = &oracle.cluster.pki;
    until("a certificate to expire", || !pki.openssl("x509 -in expired.crt -checkend 0"));
    std::thread::sleep(crate::harness::secs(1));
    for (cluster, message) in [
        (
            json!({ "certificate-authority": pki.path("other-ca.crt") }),
            "UnknownIssuer*give the certificate authority",
        ),
        (json!({ "certificate-authority": pki.path("own.crt") }), "UnknownIssuer"),
        (json!({ "tls-server-name": "own.test" }), "marked as a CA*give that very certificate"),
        (json!({ "tls-server-name": "wrong.test" }), "wrong.test*use a name that the certificate holds"),
        (
            json!({ "tls-server-name": "wrong.test", "certificate-authority": pki.path("server.crt") }),
            "use a name",
        ),
        (json!({ "tls-server-name": "expired.test" }), "expired*renew the server's certificate"),
        (
            json!({ "tls-server-name": "expired.test", "certificate-authority": pki.path("expired.crt") }),
            "renew",
        ),
        (json!({ "certificate-authority": oracle.write("junk", "junk") }), "junk*holds no PEM certificate"),
    ] {
        oracle.set(cluster, admin()).refused(Given::default(), message);
    }
    assert_eq!(oracle.requests_of("candidate").len(), 0);
    oracle.set(json!({}), admin()).works(Given::default());
    assert_ne!(oracle.requests_of("candidate").len(), 0);
}

#[test]
fn what_rustls_refuses_is_refused_for_its_real_cause() {
    let oracle = Oracle::new();
    let pki = &oracle.cluster.pki;
    assert!(pki.openssl("genrsa -out weak.key 1024"));
    let sha1 = "x509 -req -in sha1.csr -CA ca.crt -CAkey ca.key -extfile sha1.ext -sha1 -out sha1.crt";
    for (name, extension, flags, message) in [
        ("marked", "basicConstraints=CA:TRUE", "", "marked as a CA*CA:FALSE"),
        ("any", "extendedKeyUsage=anyExtendedKeyUsage", "", "serverAuth*any purpose"),
        ("weak", "", "-cipher DEFAULT@SECLEVEL=0", "RSA key under 2048 bits"),
        ("sha1", "", "-cipher DEFAULT@SECLEVEL=0", "such as SHA-1"),
        ("cbc", "", "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA", "CBC is not supported"),
        ("old", "", "-tls1_1 -cipher DEFAULT@SECLEVEL=0", "offer TLS 1.2 or later"),
    ] {
        pki.issue(name, "ca", "/CN=server", &format!("subjectAltName=IP:127.0.0.1\n{extension}"), 30);
        assert!(name != "sha1" || pki.openssl(sha1));
        let mut command = std::process::Command::new("openssl");
        let args = format!("s_server -www -accept 127.0.0.1:0 -cert {name}.crt -key {name}.key {flags}");
        let mut server = Process::spawn(name, command.args(args.split_whitespace()).current_dir(&pki.0));
        let url = server.expect("ACCEPT ").text.replace("ACCEPT ", "https://");
        oracle.set(json!({ "server": url }), admin()).we_refuse(Given::default(), message);
    }
}

#[test]
fn client_keys_in_every_format() {
    let oracle = Oracle::new();
    let pki = &oracle.cluster.pki;
    let set = |name: &str, key: &str| {
        oracle.set(
            json!({}),
            json!({ "client-certificate": pki.path(&format!("{name}.crt")), "client-key": pki.path(key) }),
        )
    };
    for (name, make, label) in [
        ("pkcs1", "genrsa -traditional -out pkcs1.key 2048", "BEGIN RSA PRIVATE KEY"),
        ("pkcs8", "genpkey -algorithm RSA -out pkcs8.key", "BEGIN PRIVATE KEY"),
        ("sec1", "ecparam -genkey -name prime256v1 -out sec1.key", "BEGIN EC PRIVATE KEY"),
        ("p384", "ecparam -genkey -name secp384r1 -out p384.key", "BEGIN EC PARAMETERS"),
        ("ed25519", "genpkey -algorithm ed25519 -out ed25519.key", "BEGIN PRIVATE KEY"),
    ] {
        assert!(
            pki.openssl(make) && String::from_utf8_lossy(&pki.read(&format!("{name}.key"))).contains(label)
        );
        pki.administrator(name);
        assert_eq!(set(name, &format!("{name}.key")).works(Given::default()).user, name);
    }

    for (name, label, wrong) in [
        ("pkcs1", "RSA PRIVATE", "PRIVATE"),
        ("sec1", "EC PRIVATE", "RSA PRIVATE"),
        ("pkcs8", "PRIVATE", "EC PRIVATE"),
    ] {
        let key = String::from_utf8(pki.read(&format!("{name}.key"))).unwrap().replace(label, wrong);
        std::fs::write(pki.path("mislabelled.key"), key).unwrap();
        assert_eq!(set(name, "mislabelled.key").works(Given::default()).user, name);
    }

    // OpenSSL 3.2 changed how to ask for X.509 v1.
    let signer = "-in pkcs1.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out v1.crt";
    assert!(pki.openssl(&format!("req -x509v1 {signer}")) || pki.openssl(&format!("x509 -req {signer}")));
    assert!(
        pki.openssl("x509 -in v1.crt -text -out v1.txt")
            && String::from_utf8_lossy(&pki.read("v1.txt")).contains("Version: 1 ")
    );
    assert_eq!(set("v1", "pkcs1.key").works(Given::default()).user, "pkcs1");

    for form in ["", "-traditional"] {
        assert!(
            pki.openssl(&format!("pkey -in pkcs8.key {form} -aes128 -passout pass:SECRET -out locked.key"))
        );
        set("pkcs8", "locked.key")
            .refused(Given::default(), r#"kubeconfig *user "u"*locked.key*encrypted: decrypt it"#);
    }
}
