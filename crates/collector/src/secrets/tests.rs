use super::*;

/// Words are parted by `¦`.
fn recorded(arguments: Arguments, line: &str) -> String {
    arguments.words(format!("{}\0", line.replace('¦', "\0")).as_bytes()).join("¦")
}

/// Each line has `«` and `»` around all that must be masked in it, and around nothing else.
#[track_caller]
fn assert_masks(lines: &[&str]) {
    let pair = |line: &&str| {
        let parts = line.split(['«', '»']).enumerate();
        let expected: String = parts.map(|(index, part)| if index % 2 == 0 { part } else { MASK }).collect();
        (recorded(Arguments::Masked, &line.replace(['«', '»'], "")), expected)
    };
    let wrong: Vec<_> = lines.iter().map(pair).filter(|(got, expected)| got != expected).collect();
    assert!(wrong.is_empty(), "got and expected: {wrong:#?}");
}

#[test]
fn values_of_options_and_variables_are_masked() {
    assert_masks(&[
        "app¦--password=«hunter2»¦--user=ann",
        "app¦--password=«two words; and more»¦file",
        "app¦--token¦«a b»¦--api-key¦«-x1z»¦-passwd¦«c»¦rest",
        "app¦--clientSecret¦«x»¦--db-pass=«y»¦--Access_Key=«z»¦--password2=«pässwörd»",
        "java¦-Dx.secret=«a»¦-Djavax.net.ssl.keyStorePassword=«b»¦-Dpwd=«c»¦-Xmx1g",
        "env¦PGPASSWORD=«a»¦AWS_SECRET_ACCESS_KEY=«b»¦STRIPE_KEY=«c»¦SECRET_KEY_BASE=«d»¦HOME=/h¦app",
        "spark-submit¦--conf¦spark.hadoop.fs.s3a.secret.key=«a»¦--conf=x.token=«b»",
        "openssl¦rsa¦-passin¦«pass:a»¦-in¦key.pem",
    ]);
}

#[test]
fn what_is_only_about_secrets_or_tokens_stays() {
    assert_masks(&[
        "llm¦--max-tokens¦100¦--tokens=5¦--tokenizer¦bpe¦--max_new_token=3¦--eos-token-id=2¦--token-limit¦9",
        "app¦--password-file=/run/pw¦--secret-name¦db¦--token_url=https://a/b¦--auth=none¦--bypass=1",
        "app¦--no-password¦db¦--password¦--verbose¦--token¦-v¦--password=¦--token",
        "sort¦--key=2¦--key¦3¦--sort-key=name¦PWD=/home¦--author=ann¦--compass¦north",
        "cc¦-DUSE_TOKEN¦token.c¦-o¦password.o¦-fpass-plugin=x.so",
        "docker¦run¦-p¦80:80¦-v¦/run/secret:/secret¦vault-token:latest",
        "grep¦password¦secret.txt¦Token::new",
        "pip¦install¦sk-learn-contrib-lightning-extras¦hf_model_checkpoint_2024_final",
        "",
    ]);
}

#[test]
fn passwords_in_urls_are_masked() {
    assert_masks(&[
        "psql¦postgres://ann:«p@ss:w»@db:5432/shop",
        "app¦--db=redis://:«x»@cache¦amqp://ann:«a/b»@mq/¦https://«0123456789abcdef0123»@host/x.git",
        "app¦https://host/?user=ann&access_token=«abc»&page=2",
        "app¦jdbc:sqlserver://db;user=ann;Password=«a b»;encrypt=true",
        "git¦ssh://git@host:22/a¦https://host:8080/a@b¦http://[::1]:80/@c¦git@host:a/b",
    ]);
}

#[test]
fn headers_and_json_are_masked() {
    assert_masks(&[
        "curl¦-H¦Authorization: Bearer «abc.def»¦-H¦X-Api-Key:«k»¦-H¦Cookie: «a=1; b=2»¦-H¦Accept: */*",
        "wget¦--header=authorization: Basic «YTpi»¦Bearer «x»",
        r#"curl¦-d¦{"user":"ann","password":"«a \" b»", "token": "«c»"}"#,
        "app¦«ghp_0123456789abcdefghijABCDEFGHIJ»¦x=«eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.Zm9v»",
    ]);
}

#[test]
fn scripts_are_masked_inside() {
    assert_masks(&[
        "sh¦-c¦PGPASSWORD=«x» psql -h db; app --token «y»|wc",
        r#"bash¦-ec¦app --password="«a b»" --secret '«c d»' --token=«e\ f» && echo "done""#,
        r#"sh¦-c¦curl -H "Authorization: Bearer «abc»" 'https://a:«b»@c/' "--password=«d e»" x"#,
        r#"sh¦-c¦ssh host 'app --token «abc»' && echo 'ok'"#,
        "sh¦-c¦export API_KEY=«$(echo a b)»\napp --password \\\n «c»\nTOKEN= app",
        r#"sh¦-c¦app --password=«'a'"b c"d» x"#,
        r#"python¦-c¦connect(user='ann', password='«x»'); token = "«y»"; run(["--token", "«z»"])"#,
        r#"sh¦-c¦curl -d "{\"password\":\"«a b\»"}" host"#,
    ]);
}

#[test]
fn short_flags_are_masked_for_the_programs_that_take_a_password_so() {
    assert_masks(&[
        "sudo¦/usr/bin/mysql¦-uann¦-p«a!b»¦-P3306¦shop",
        "mysql¦-p¦shop",
        "sshpass¦-p¦«x»¦ssh¦-p¦22¦host",
        "curl¦-u¦ann:«x»¦--proxy-user=bob:«y»¦--user-agent¦a:b",
        "sh¦-c¦redis-cli -a «x» ping; ls -a dir; mysql db; mkdir -pv dir",
    ]);
}

#[test]
fn a_program_keeps_its_flags_whatever_its_other_arguments_hold() {
    assert_masks(&[
        "curl¦-H¦Content-Type: text/plain; charset=utf-8¦http://h/?a=1&b=2¦-u¦ann:«x»",
        "curl¦https://h/login¦-sSu¦ann:«x»¦-u¦bob:«y»¦-p¦url",
        "mysql¦-e¦select 1; select 2¦-p«x»",
        "sh¦-c¦curl \"http://h/?a=1&b=2\" \\\n -u ann:«x»; sort -u a:b",
    ]);
}

#[test]
fn other_programs_keep_their_short_flags() {
    assert_masks(&[
        "gcc¦-I/usr/include/mysql¦-print-search-dirs",
        "gcc¦-I¦/usr/include/mysql¦-pthread¦-DFOREIGN_KEY=1",
        "docker¦run¦--name¦mongo¦-p¦27017:27017¦--token-rate¦50",
    ]);
}

#[test]
fn rarer_spellings_are_masked() {
    assert_masks(&[
        "curl¦-H¦x-api-key:«k»¦--header=authorization:«l»",
        "app¦--enable-password=«a»¦secret_id=«b»¦--api-keys=«c,d»¦--enable-token-cache¦file",
        "aws¦configure¦set¦aws_secret_access_key¦«a»",
        "app¦--dsn=ann:«p@ss»@tcp(db:3306)/shop¦postgres://ann:«a@b/c»@db/x¦https://ann:«d»@host/@scope/x",
        "psql¦-c¦ALTER USER a PASSWORD '«x y»'; CREATE USER b IDENTIFIED BY '«z»'; SELECT 1 ORDER BY 'a'",
    ]);
}

#[test]
fn arguments_can_be_kept_or_dropped() {
    assert_eq!(recorded(Arguments::Kept, "./app¦--token=x¦"), "./app¦--token=x¦");
    assert_eq!(recorded(Arguments::Dropped, "./app¦--token=x¦file"), "./app");
}

#[test]
fn a_line_that_was_cut_says_so_and_shows_no_half_of_a_secret() {
    let words = |line: &[u8]| Arguments::Masked.words(line).join(" ");
    assert_eq!(words(b"app\0some fi"), "app some fi…");
    assert_eq!(words(b"app\0--token=ab"), "app --token=***");
    assert_eq!(words(b"app\0https://ann:hunt"), "app https://…");
}

#[test]
fn labels_are_masked_by_key_and_by_value() {
    let labels = [("api_key", "x"), ("db", "mysql://a:b@c"), ("rank", "3")]
        .map(|(key, value)| (key.into(), value.into()));
    let labels = Labels::from(labels);
    assert_eq!(
        Arguments::Dropped.labels(&labels).values().collect::<Vec<_>>(),
        ["***", "mysql://a:***@c", "3"]
    );
    assert_eq!(Arguments::Kept.labels(&labels), labels);
}

#[test]
fn any_line_keeps_its_number_of_words() {
    let pieces: Vec<_> =
        "--token|set|@tcp(|password|Bearer|mysql|curl|-p|-u|-c|://|=|:|@|/|\"|'|\\| |\n|\0|\0|(|)|;|,|]|>|é|x"
            .split('|')
            .collect();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..20_000 {
        let line: String =
            (0..random.usize(0..12)).map(|_| pieces[random.usize(..pieces.len())]).chain(["\0"]).collect();
        assert_eq!(Arguments::Masked.words(line.as_bytes()).len(), line.matches('\0').count(), "{line:?}");
    }
}
