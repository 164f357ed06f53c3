use serde_json::json;

use super::*;

fn read(bytes: &[u8], wanted: &[&str]) -> Result<Value, api::Error> {
    let table = read_items(bytes, wanted)?;
    Ok(json!([table.columns, table.rows]))
}

#[test]
fn a_sheet_reads_the_same_however_it_was_saved() {
    let clean = "name,size\nZoë,1\n\"a, b\",2\n";
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let forms: [Vec<u8>; 15] = [
        "name, size\nZoë , 1\n \"a, b\" ,\t2 \n".into(),
        "name | size\nZoë  | 1\na, b | \"2\"\n".into(),
        clean.into(),
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        utf16("\u{feff}name\tsize\r\nZoë\t1\r\na, b\t2", u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        "name;size\nZoë;1\na, b;2".into(),
        "sep=;\nname;size\nZoë;1\na, b;2".into(),
        "\n name , size \n\nZoë,1\n,\n\"a, b\",2\n , \n".into(),
        format!("Sizes in May\n\n{clean}").into(),
        "Sizes, by name;;\n;;\nname;size;\nZoë;1;\na, b;2;\n".into(),
        "name,size\nZoë,1\n\u{feff}name,size\n\"a, b\",2\n".into(),
        ",name,size\n0,Zoë,1\n1,\"a, b\",2\n".into(),
    ];
    for (form, wanted) in forms.iter().flat_map(|form| [(form, &["NAME"][..]), (form, &[])]) {
        let expected = json!([["name", "size"], [["Zoë", "1"], ["a, b", "2"]]]);
        assert_eq!(read(form, wanted), Ok(expected), "{}", String::from_utf8_lossy(form));
    }
}

#[test]
fn one_column_keeps_its_commas_and_loses_its_title() {
    let expected = json!([["name"], [["a, b"], ["c; d"]]]);
    assert_eq!(read(b"People\nname\na, b\nc; d\n", &["name"]), Ok(expected));
}

#[test]
fn blanks_inside_quotes_stay() {
    let expected = json!([["a", "b"], [[" x ", "say \"hi\" , \n y"], ["5\" disk", ""]]]);
    let text = b"a, b\n\" x \", \"say \"\"hi\"\" , \n y\"\n5\" disk , \n";
    assert_eq!(read(text, &["a"]), Ok(expected));
}

#[test]
fn comment_lines_in_json_are_skipped_and_still_counted() {
    let text = "# runs, by name\n{\"a\": \"#1\"}\n  // off\r\n{\"a\": 2}\n#";
    assert_eq!(read(text.as_bytes(), &["a"]), Ok(json!([["a"], [["#1"], [2]]])));
    assert!(read(b"# one\n{\"a\": 1}\n{oops}", &[]).unwrap_err().message.contains("line 3"));
    assert_eq!(read(b"#,a\n1,x\n", &["a"]), Ok(json!([["#", "a"], [["1", "x"]]])));
}

#[test]
fn json_is_a_list_or_a_value_a_line() {
    for text in [r#" [{"a": 1}, {"b": [2], "a": "x"}]"#, "{\"a\":1}\r\n\r\n{\"b\":[2],\"a\":\"x\"}"]
    {
        assert_eq!(read(text.as_bytes(), &[]), Ok(json!([["a", "b"], [[1, null], ["x", [2]]]])));
    }
    assert_eq!(read(br#"["x", 2]"#, &[]), Ok(json!([[""], [["x"], [2]]])));
}

#[test]
fn each_refusal_names_its_cause() {
    for (bytes, expected) in [
        (&b"name\nok\nZo\xeb\n"[..], "line 3: this is not UTF-8"),
        (b"\0n\0\n", "UTF-16 without a byte order mark"),
        (b"PK\x03\x04", "workbook"),
        (b"name,size\r\n\r\na,1\r\nb,c,2\r\n", "line 4 has 3 values"),
        (b"name,size\na,1\nTotal: 1\n", "line 3 has 1 value,"),
        (b"name,size\na,1\nb,\"2\nc,3\n", "line 3 is never closed"),
        (b"name,size\na,1\nb,2.5\nTotal,3.5\n", "line 4 holds the totals"),
        (b"name,name\na,b\n", "two columns"),
        (b"{\"name\": 1}\n{oops}", "line 2"),
        (br#"{"data": [{"name": 1}]}"#, "the list \"data\""),
    ] {
        let refusal = read(bytes, &["name"]).unwrap_err().message;
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn ranges_include_both_ends_and_lines_skip_blanks() {
    let values = |table: Result<Table, ItemsError>| json!(table.unwrap().rows.concat());
    assert_eq!(values(range("-1..1")), json!(["-1", "0", "1"]));
    assert_eq!(values(range("08..10")), json!(["08", "09", "10"]));
    assert_eq!(values(lines(" a b\r\n \n\nc")), json!([" a b", "c"]));
    assert_eq!(range("1..100000").unwrap().rows.len(), MAX_ITEMS);
    assert!(range("0..9223372036854775807").unwrap_err().to_string().contains("at most 100000"));
    let backwards = api::Error::from(range("5..1").unwrap_err());
    assert!(hints::Reader::Terminal.sentence(&backwards.into()).contains("1..5"));
}
