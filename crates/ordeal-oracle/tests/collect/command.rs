use ordeal_core::CommandOutput;
use ordeal_core::{Table, Unreadable, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{Local, SECRET, lines, refused};

fn run(options: &str, output: CommandOutput) -> Result<Table, Unreadable> {
    let app = Local { output: Some(output), ..Local::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    runtime.block_on(
        app.read(&format!("service = 'db'\nrun = 'dump ${{SECRET}} redis://:s3cr1t@db'\n{options}")),
    )
}

fn printed(options: &str, stdout: impl Into<Vec<u8>>) -> Result<Table, Unreadable> {
    run(options, CommandOutput::new(Some(0), stdout.into(), Vec::new()))
}

fn csv(stdout: impl Into<Vec<u8>>) -> Result<Table, Unreadable> {
    printed("format = 'csv'", stdout)
}

fn csv_with(options: &str, stdout: impl Into<Vec<u8>>) -> Result<Table, Unreadable> {
    printed(&format!("format = 'csv'\n{options}"), stdout)
}

#[test]
fn json_keeps_every_digit_and_type() {
    let text = r#"[{"id": 18446744073709551616123, "price": 0.10000000000000000001, "tiny": 1.5e-7},
        {"id": -7, "price": "7", "ok": true, "doc": {"n": [1.10, 12345678901234567890123], "s": "a \" b\\"}}]"#;
    assert_eq!(
        lines(printed("", text)),
        [
            "id price tiny ok doc",
            "decimal(18446744073709551616123) decimal(0.10000000000000000001) decimal(0.00000015) NULL NULL",
            r#"-7 '7' NULL true json({"n":[1.10,12345678901234567890123],"s":"a \" b\\"})"#,
        ]
    );
}

#[test]
fn rows_picks_from_the_document() {
    let text =
        r#"{"a/b~.c": [{"n": 1, "tags": ["x"]}, {"n": 2.50, "tags": ["y", null]}], "none": [], "nil": null}"#;
    let pick = |path: &str| printed(&format!("rows = '''{path}'''"), text);
    let both = ["n tags", r#"1 json(["x"])"#, r#"decimal(2.50) json(["y",null])"#];
    assert_eq!(lines(pick("$['a/b~.c'][*]")), both);
    assert_eq!(lines(pick("$['a/b~.c']")), both);
    assert_eq!(lines(pick("$['a/b~.c'][?@.n > 1].n")), ["value", "decimal(2.50)"]);
    assert_eq!(lines(pick("$..tags[*]")), ["value", "'x'", "'y'", "NULL"]);
    for empty in ["$.none[*]", "$.none[*].id", "$.nil[*]", "$.nil", "$['a/b~.c'][?@.n > 9]", "$..omitted[*]"]
    {
        assert_eq!(lines(pick(empty)), [""], "{empty}");
    }
    refused(pick("$.nome[*]"), "nothing at `$.nome`: `$` has the fields [a/b~.c, none, nil]");
    refused(pick("$['a/b~.c'][*].tgas[*]"), "has the fields [n, tags]");
    refused(pick("$['a/b~.c'][0].n[*]"), "is a single value");
}

#[test]
fn one_page_that_a_command_prints_is_no_table() {
    refused(printed("rows = '$.Items'", r#"{"Items": [1], "NextToken": "a"}"#), "`NextToken` leads on");
    refused(printed("rows = '$.Items'", r#"{"Items": [1], "total": 2}"#), "only one page");
    assert_eq!(lines(printed("rows = '$.Items'", r#"{"Items": [1], "Count": 1}"#)), ["value", "1"]);
}

#[test]
fn json_lines_gives_a_row_for_each_value() {
    let text = "{\"a\": 1}\r\n\r\n{\n  \"b\": 2\n}\n";
    assert_eq!(lines(printed("format = 'jsonl'", text)), ["a b", "1 NULL", "NULL 2"]);
    assert_eq!(
        lines(printed("format = 'jsonl'\nrows = '$.x[*]'", "{\"x\":[1,2]}\n{\"x\":[3]}")),
        ["value", "1", "2", "3"]
    );
    refused(printed("format = 'jsonl'", "{\"a\": 1}\nWARNING: slow\n"), "line 2");
    refused(printed("", text), "set `format`");
}

#[test]
fn a_failed_or_cut_command_gives_no_table() {
    let stderr = format!("bad password {SECRET} for redis://:s3cr1t@db\n").into_bytes();
    let output = |exit_code| CommandOutput::new(exit_code, b"[]".to_vec(), stderr.clone());
    refused(
        run("", output(Some(2))),
        "`dump` in db exited with code 2; it said: bad password *** for redis://:***@db",
    );
    refused(run("", output(None)), "cut short");
    let whole = r#"[{"a": 1}, {"a": 2}]"#;
    for end in 1..whole.len() {
        refused(printed("", &whole[..end]), "cut short");
    }
    refused(printed("format = 'jsonl'", "{\"a\": 1}\n{\"a\""), "cut short");
    refused(csv("a,b\n1,\"two"), "never closed");
    refused(csv("a,b\n1,2\n3"), "line 3 has 1 fields");
    refused(printed("", "[".repeat(500) + &"]".repeat(500)), "recursion limit");
}

#[test]
fn silence_is_an_empty_table_only_where_it_can_mean_that() {
    refused(printed("", "\n"), "list the table's `columns`");
    refused(csv(""), "list the table's `columns`");
    assert_eq!(lines(printed("columns = ['id']", "")), ["id"]);
    assert_eq!(lines(printed("format = 'jsonl'", "")), [""]);
    assert_eq!(lines(csv("id,name\n")), ["id name"]);
}

#[test]
fn columns_must_fit_a_table() {
    assert!(refused(printed("", r#"[{"id": 1}, {"ID": 2}]"#), "differ only in case"));
    let fields: Vec<String> = (0..2001).map(|n| format!("\"c{n}\": 1")).collect();
    refused(printed("", format!("{{{}}}", fields.join(","))), "limit of 2000 columns");
    assert_eq!(lines(printed("", "[{}, {}]")), ["value", "NULL", "NULL"]);
}

#[test]
fn output_that_would_swell_in_memory_is_refused_first() {
    // The end is missing, so that only a look before the parsing can name the limit.
    refused(printed("", format!("[{}", "0,".repeat(10_000_001))), "limit of 10000000 values");
    refused(csv(format!("a,b\n{}\"", ",".repeat(3000))), "limit of 2000 columns");
    refused(csv("a,".repeat(3000)), "limit of 2000 columns");
}

#[test]
fn csv_is_read_as_tools_print_it() {
    let plain = "id,name,price\n1,Zoë,2.50\n2,,3\n";
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let forms: [(&str, Vec<u8>); 13] = [
        (",", plain.replace(',', ", ").into()),
        (",", plain.into()),
        (",", plain.trim_end().into()),
        (",", format!("\u{feff}{plain}").into()),
        (",", format!("\n{plain}\n,,\n , ,\n").into()),
        (",", plain.replace('\n', "\r\n").into()),
        (",", plain.replace('\n', "\r").into()),
        (",", utf16(&format!("\u{feff}{plain}"), u16::to_le_bytes)),
        (",", utf16(&format!("\u{feff}{plain}"), u16::to_be_bytes)),
        (",", "\"id\",\"name\",\"price\"\r\n\"1\",\"Zoë\",\"2.50\"\r\n\"2\",,\"3\"\r\n".into()),
        ("|", plain.replace(',', "|").into()),
        ("\t", "id\tname\tprice\n1\tZoë\t2.50\n2\tNULL\t3\n".into()),
        (";", "id;name;price\n1;Zoë;2.50\n;;\n2;\\N;3\n".into()),
    ];
    for (delimiter, form) in forms {
        let read = csv_with(
            &format!("delimiter = {delimiter:?}\ntypes = {{ id = 'number', Price = 'number' }}"),
            &*form,
        );
        assert_eq!(lines(read), ["id name price", "1 'Zoë' decimal(2.50)", "2 NULL 3"], "{form:?}");
    }
}

#[test]
fn a_csv_column_is_text_unless_its_type_is_given() {
    let text = ",version,paid,note\n0,1.10,t,\"\"\n1,1e-05,FALSE,\"NULL\"\n2,\"\",,NULL\n";
    let header = "column_1 version paid note";
    assert_eq!(
        lines(csv(text)),
        [header, "'0' '1.10' 't' ''", "'1' '1e-05' 'FALSE' 'NULL'", "'2' '' NULL NULL"]
    );
    assert_eq!(
        lines(csv_with("types = { version = 'number', paid = 'boolean' }", text)),
        [header, "'0' decimal(1.10) true ''", "'1' decimal(0.00001) false 'NULL'", "'2' NULL NULL NULL"]
    );
    assert_eq!(lines(csv("id,\n1,\n")), ["id column_2", "'1' NULL"]);
    assert_eq!(lines(csv("id\n1\n\n2\n")), ["id", "'1'", "NULL", "'2'"]);
    assert_eq!(lines(csv("\"a;b\"\nc;d\n")), ["a;b", "'c;d'"]);
}

#[test]
fn csv_that_could_be_misread_is_refused() {
    for amount in ["\"1,234.75\"", "$2.50", "\"2,50\"", "1 234", "Total"] {
        let read = csv_with("types = { sum = 'number' }", format!("id,sum\n1,3\n2,{amount}\n"));
        refused(read, &format!("line 3, column `sum`: {:?} is no number", amount.trim_matches('"')));
    }
    refused(csv_with("types = { paid = 'boolean' }", "paid\nyes\n"), "\"yes\" is no boolean");
    assert!(refused(csv_with("types = { sun = 'number' }", "id,sum\n"), "the header has [id, sum]"));
    assert!(refused(csv("id;name\n1;tea\n"), r#"set `delimiter = ";"`"#));
    refused(csv("\"id\"\t\"a,b\"\n"), r#"set `delimiter = "\t"`"#);
    refused(csv_with("delimiter = ';'", "id,name\n"), r#"set `delimiter = ","`"#);
    refused(csv("sep=,\nid,name\n"), "line 1 leaves columns unnamed");
    refused(csv("Report,,\nid,name,price\n"), "line 1 leaves columns unnamed");
    refused(csv("#TYPE Order\nid,name\n"), "line 2 has 2 fields");
    refused(csv("1,tea\n2,milk\n"), "print a header line");
    refused(csv("id,name\n1,tea\n(1 row)\n"), "line 3 has 1 fields");
    refused(csv(*b"id\nZo\xeb\n"), "line 2 is not UTF-8");
    refused(csv(*b"\xff\xfei\0d"), "cut short");
    refused(csv(*b"i\0d\0"), "UTF-16 without a byte order mark");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn quoted_text_comes_back_unchanged(rows in prop::collection::vec(["[xé\",;|\t\r\n ]{0,6}", "[y\",\n]{0,4}"], 0..5)) {
        let quote = |text: &String| format!("\"{}\"", text.replace('"', "\"\""));
        let body: String = rows.iter().map(|[a, b]| format!("{},{}\n", quote(a), quote(b))).collect();
        let expected: Vec<Vec<Value>> = rows.iter().map(|row| row.clone().map(Value::Text).into()).collect();
        prop_assert_eq!(csv(format!("a,b\n{body}")).unwrap().rows, expected);
    }

    #[test]
    fn any_output_is_a_rectangle_or_an_error(text in "[ab1\",;\\[\\]{}:é\0\r\n -]{0,24}", format in "csv|json|jsonl") {
        if let Ok(table) = printed(&format!("format = '{format}'"), text) {
            prop_assert!(table.rows.iter().all(|row| row.len() == table.columns.len()));
        }
    }
}
