use calendar::parse;

#[test]
fn reads_a_date() {
    assert_eq!(parse("2024-02-29"), Some((2024, 2, 29)));
}

#[test]
fn refuses_dates_that_do_not_exist() {
    for text in ["2023-02-29", "1900-02-29", "2024-04-31", "2024-13-01", "2024-01"] {
        assert_eq!(parse(text), None, "{text}");
    }
}

#[test]
fn the_year_2000_had_a_leap_day() {
    assert_eq!(parse("2000-02-29"), Some((2000, 2, 29)));
}
