//! Kubeconfigs as people save them.

use serde_json::json;

use super::{Given, Oracle, admin, base64};
use crate::harness::ADMIN_TOKEN;

fn sample(oracle: &Oracle) -> String {
    let server = oracle.cluster.url();
    let ca = base64(oracle.cluster.pki.read("ca.crt"));
    let namespace = &oracle.name;
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: c\n\
         clusters:\n- name: k\n  cluster:\n    server: {server}\n    certificate-authority-data: {ca}\n\
         contexts:\n- name: c\n  context:\n    cluster: k\n    user: u\n    namespace: {namespace}\n\
         users:\n- name: u\n  user:\n    token: {ADMIN_TOKEN}\n"
    )
}

/// Each file works for both, or is refused by both with our message holding the given text.
fn compare(oracle: &Oracle, cases: Vec<(&str, Vec<u8>, Option<&str>)>) {
    let differs = |(name, content, refusal): (&str, Vec<u8>, Option<&str>)| {
        oracle.write("kubeconfig", content);
        let theirs = oracle.kubectl(Given::default());
        let (ours, _) = oracle.ours(Given::default());
        let agree = match (&theirs, &ours, refusal) {
            (Ok(theirs), Ok(ours), None) => theirs == ours,
            (Err(_), Err(ours), Some(text)) => ours.contains(text) && ours.contains("kubeconfig"),
            _ => false,
        };
        (!agree).then(|| format!("{name}:\n  kubectl: {theirs:?}\n  ours: {ours:?}\n"))
    };
    let differences: String = cases.into_iter().filter_map(differs).collect();
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn encodings_and_line_ends() {
    let oracle = Oracle::new();
    let yaml = sample(&oracle);
    let json = format!("{:#}", oracle.config(json!({}), admin()));
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| {
        text.replace('\n', "\r\n").encode_utf16().flat_map(order).collect()
    };
    compare(
        &oracle,
        vec![
            ("plain", yaml.clone().into(), None),
            ("CRLF", yaml.replace('\n', "\r\n").into(), None),
            ("CR", yaml.replace('\n', "\r").into(), None),
            ("no last line end", yaml.trim_end().into(), None),
            ("trailing blanks", yaml.replace('\n', " \t\n").into(), None),
            ("BOM", format!("\u{feff}{yaml}").into(), None),
            ("BOM and marker", format!("\u{feff}---\n{yaml}").into(), None),
            ("UTF-16 LE", utf16(&format!("\u{feff}{yaml}"), u16::to_le_bytes), None),
            ("UTF-16 BE", utf16(&format!("\u{feff}{yaml}"), u16::to_be_bytes), None),
            ("UTF-16 JSON", utf16(&format!("\u{feff}{json}"), u16::to_le_bytes), None),
            ("UTF-16 with no BOM", utf16(&yaml, u16::to_le_bytes), Some("UTF-8")),
            ("Latin-1", [b"# caf\xe9\n", yaml.as_bytes()].concat(), Some("save it as UTF-8")),
            ("JSON", json.clone().into(), None),
            ("JSON with tabs", json.replace("  ", "\t").into(), None),
            ("JSON with a BOM", format!("\u{feff}{json}").into(), None),
            ("JSON with escapes", json.replace("\"c\"", r#""\u0063""#).into(), None),
            ("JSON with a last comma", json.replace("\"Config\"", "\"Config\", \"x\": [1,]").into(), None),
            ("cut short", json[..json.len() - 9].into(), Some("not valid YAML or JSON")),
            ("tabs for indents", yaml.replace("    ", "\t").into(), Some("not valid YAML or JSON")),
        ],
    );
}

#[test]
fn yaml_in_all_its_forms() {
    let oracle = Oracle::new();
    let yaml = sample(&oracle);
    let token = format!("    token: {ADMIN_TOKEN}\n");
    let with = |from: &str, to: &str| yaml.replace(from, to).into_bytes();
    let anchors = format!("good: &good {{token: {ADMIN_TOKEN}}}\nbad: &bad {{token: SECRET-wrong}}\n");
    let merged = |user: &str| [anchors.as_bytes(), &with(&token, user)].concat();
    let ca = base64(oracle.cluster.pki.read("ca.crt"));
    let folded = format!("|\n      {}\n      {}", &ca[..64], &ca[64..]);
    compare(
        &oracle,
        vec![
            ("comments and markers", format!("# é 🔑\n%YAML 1.1\n---\n{yaml}...\n").into(), None),
            ("a second document", format!("{yaml}---\ncurrent-context: other\n").into(), None),
            ("indented as a whole", format!("  {}", yaml.replace('\n', "\n  ")).into(), None),
            ("an alias", merged("    *good\n"), None),
            ("a merge", merged("    <<: *good\n"), None),
            ("a merge, then the key", merged(&format!("    <<: *bad\n{token}")), None),
            ("the key, then a merge", merged(&format!("{token}    <<: *bad\n")), Some("401")),
            ("a merged list", merged("    <<: [*good, *bad]\n"), None),
            ("a key twice", with(&token, &format!("    token: SECRET-wrong\n{token}")), None),
            ("tags", with("token: ", "token: !!str "), None),
            ("a tag of one's own", with("token: ", "token: !vault "), None),
            ("a token as a block", with("token: ", "token: >-\n      "), None),
            ("base64 in lines", with(&ca, &folded), None),
            (
                "yes and no",
                with(
                    "    server:",
                    "    insecure-skip-tls-verify: no\n    disable-compression: On\n    server:",
                ),
                None,
            ),
            (
                "a quoted flag",
                with("    server:", "    insecure-skip-tls-verify: \"true\"\n    server:"),
                Some("true or false"),
            ),
            ("a number for a name", with(": c\n", ": 123\n"), Some("put it in quotes")),
            ("a date for a name", with(": c\n", ": 2026-01-02\n"), None),
            ("an ARN for a name", with(": c\n", ": arn:aws:eks:eu-west-1:1:cluster/a@b\n"), None),
        ],
    );
}

#[test]
fn entries_that_are_missing_unknown_or_unused() {
    let oracle = Oracle::new();
    let yaml = sample(&oracle);
    let with = |from: &str, to: &str| yaml.replace(from, to).into_bytes();
    let unused_users = "users:\n- name: a\n  user: {client-certificate: absent, auth-provider: {name: gcp}}\n\
        - name: b\n  user: null\n- name: c\n- name: d\n  user: {exec: {command: absent}}\n";
    let extension = "    extensions:\n    - name: info\n      extension: {last-update: 'Mon, 01 Jan 2026', n: 1}\n    server:";
    compare(
        &oracle,
        vec![
            ("no kind or version", with("apiVersion: v1\nkind: Config\n", ""), None),
            ("another kind", with("kind: Config", "kind: Pod"), Some("right file")),
            (
                "unknown keys",
                with("    server:", "    colour: [1, {a: b}]\n    Server: x\n    server:"),
                None,
            ),
            (
                "extensions and preferences",
                [&with("    server:", extension)[..], b"preferences: {colors: true}\n"].concat(),
                None,
            ),
            (
                "nulls",
                with(
                    "    token:",
                    "    as-groups: null\n    exec: ~\n    tokenFile:\n    as: ''\n    token:",
                ),
                None,
            ),
            ("broken users", with("users:\n", unused_users), None),
            (
                "a broken cluster",
                with("clusters:\n", "clusters:\n- name: x\n  cluster: {certificate-authority: absent}\n"),
                None,
            ),
            (
                "a broken context",
                with("contexts:\n", "contexts:\n- name: x\n  context: {cluster: absent}\n"),
                None,
            ),
            ("a null item", with("contexts:\n", "contexts:\n- null\n"), None),
            (
                "a name twice",
                with("users:\n", "users:\n- name: u\n  user: {}\n"),
                Some("rename or remove one"),
            ),
            ("no such cluster", with("cluster: k", "cluster: absent"), Some(r#"no cluster "absent""#)),
            ("no such user", with("user: u", "user: absent"), Some(r#"no user "absent""#)),
            ("no current context", with("current-context: c\n", ""), Some("use-context")),
            ("a map for a list", with("users:\n- name", "users:\n  name"), Some("must be a list")),
            (
                "a slash after the server",
                with(&oracle.cluster.url(), &format!("{}/", oracle.cluster.url())),
                None,
            ),
            (
                "data that is no base64",
                with("-data: ", "-data: DATA+OMITTED #"),
                Some("holds no PEM certificate"),
            ),
        ],
    );
    oracle.write(
        "nulls",
        "clusters: null\nusers: null\ncontexts: null\ncurrent-context: ''\npreferences: {}\n",
    );
    oracle.write("kubeconfig", &yaml);
    oracle.works(Given { flags: "", env: &[("KUBECONFIG", "nulls:kubeconfig")] });
}

#[test]
fn a_thousand_contexts_load_and_a_huge_file_does_not() {
    let oracle = Oracle::new();
    let ca = base64(oracle.cluster.pki.read("ca.crt"));
    let many = |entry: &dyn Fn(usize) -> String| (0..1000).map(entry).collect::<String>();
    let clusters = many(&|n| {
        format!(
            "- name: k{n}\n  cluster: {{server: '{}', certificate-authority-data: {ca}}}\n",
            oracle.cluster.url()
        )
    });
    let contexts = many(&|n| {
        format!("- name: c{n}\n  context: {{cluster: k{n}, user: u, namespace: {}}}\n", oracle.name)
    });
    let yaml = sample(&oracle)
        .replace("clusters:\n", &format!("clusters:\n{clusters}"))
        .replace("contexts:\n", &format!("contexts:\n{contexts}"));
    oracle.write("kubeconfig", &yaml);
    oracle.works(Given { flags: "--context c999", env: &[] });

    oracle.write("kubeconfig", format!("{yaml}#{}", " ".repeat(16 << 20)));
    oracle.we_refuse(Given::default(), "kubeconfig*limit of 16 MiB");
    oracle.we_refuse(Given { flags: "--kubeconfig /dev/zero", env: &[] }, "limit of 16 MiB");
}

#[test]
fn no_damage_to_a_setting_or_a_certificate_panics_or_shows_a_secret() {
    const PIECES: &[&str] = &[
        ":", "/", "@", "[", "]", "%", "%ff", "#", "?", " ", "\n", "\0", "é", "99999", "://", "A", "-----", "",
    ];
    let oracle = Oracle::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut built = 0;
    oracle.cluster.pki.administrator("fuzzed");
    let pem = |file| String::from_utf8(oracle.cluster.pki.read(file)).unwrap();
    let texts = ["https://[::1]:1/p", "api.test", "socks5://u:SECRET@127.0.0.1:1", "SECRET-token", "someone"]
        .map(str::to_owned);
    let whole = [&texts[..], &["ca.crt", "fuzzed.crt", "fuzzed.key"].map(pem)].concat();
    for _ in 0..2000 {
        let mut parts = whole.clone();
        let part = &mut parts[rng.usize(..whole.len())];
        let at = rng.usize(..part.len());
        part.replace_range(at..part.len().min(at + rng.usize(..3)), PIECES[rng.usize(..PIECES.len())]);
        let cluster = json!({
            "server": parts[0], "tls-server-name": parts[1], "proxy-url": parts[2],
            "certificate-authority": null, "certificate-authority-data": base64(&parts[5]),
        });
        let user = json!({ "token": parts[3], "as": parts[4], "client-certificate-data": base64(&parts[6]), "client-key-data": base64(&parts[7]) });
        let client = kube_elect::Client::builder()
            .kubeconfig(oracle.set(cluster, user).dir.join("kubeconfig"))
            .build();
        built += usize::from(client.is_ok());
        let shown = format!("{client:?}");
        assert!(!shown.contains("SECRET") && !shown.contains(&whole[7][40..60]), "{shown}");
    }
    assert!((200..1800).contains(&built), "{built}");
}
