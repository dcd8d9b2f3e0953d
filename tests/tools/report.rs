//! The report in headless Chromium. It has no script, so a page around it does the measuring.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
};

use serde_json::Value;

use crate::{
    fixture_with,
    support::{Fixture, Run, is_root, text},
};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom";

const MEASURE: &str = r#"<script>
onload = () => {
  const found = [...document.querySelectorAll("iframe")].map(({ contentDocument: page, contentWindow: view }) => {
    page.querySelectorAll("details").forEach((details) => (details.open = true));
    const style = view.getComputedStyle(page.body);
    return {
      planted: page.querySelectorAll("script, img, .planted").length,
      ran: view.ran === true,
      asText: page.body.textContent.split("<img class=planted").length - 1,
      colours: [style.color, style.backgroundColor],
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      runs: page.querySelectorAll(".run").length,
      bars: [...page.querySelectorAll("rect")].filter((bar) => bar.getBoundingClientRect().width > 0).length,
    };
  });
  document.documentElement.textContent = `FOUND${JSON.stringify(found)}FOUND`;
};
</script>"#;

/// Opens each file in a frame of this width and colour scheme, with everything unfolded.
fn measure(f: &Fixture, frames: &[(&str, u32, &str)]) -> Value {
    let frame = |(file, width, scheme): &(&str, u32, &str)| {
        format!("<iframe src='{file}' style='width: {width}px; color-scheme: {scheme}'></iframe>")
    };
    f.write("frames.html", frames.iter().map(frame).collect::<String>() + MEASURE);
    let mut browser = f.program("chromium");
    browser.args(FLAGS.split_whitespace()).args(is_root().then_some("--no-sandbox"));
    browser.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    browser.arg(format!("--user-data-dir={}", f.absolute("../browser")));
    let shown = browser.arg(format!("file://{}", f.absolute("frames.html"))).finish();
    let found = shown.code(0).stdout.split("FOUND").nth(1).and_then(|json| serde_json::from_str(json).ok());
    found.unwrap_or_else(|| panic!("nothing was measured\n{shown}"))
}

/// A server on loopback: its port, and the first line of each request.
fn server() -> (u16, mpsc::Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ =
                sender.send(BufReader::new(&stream).lines().next().and_then(Result::ok).unwrap_or_default());
            let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
        }
    });
    (port, requests)
}

#[test]
fn a_childs_text_makes_no_element_runs_nothing_and_asks_for_nothing() {
    let Some(f) = fixture_with("chromium") else { return };
    let (port, requests) = server();
    let markup =
        format!("</title></pre><img class=planted src=http://127.0.0.1:{port}/><script>ran=true</script>");
    f.write("markup.txt", &markup);
    let script = r#"cat markup.txt; cp markup.txt '"><img class=planted src=x onerror=ran=true>'
        printf '%0500d\n' 0 | tee wide; claim "$(cat markup.txt)""#;
    f.agent_task(script, "proof: cat markup.txt");
    f.write("task.md", f.read("task.md").replace("Repair the state", &format!("`{markup}`")));
    f.cli("run task.md").code(0);
    f.cli("report").code(0);
    // The escaping must hold without the policy's help.
    let page = f.read("report.html");
    f.write("bare.html", page.replace("Content-Security-Policy", "x"));
    let found = measure(
        &f,
        &[("report.html", 360, "light"), ("report.html", 1200, "dark"), ("bare.html", 360, "light")],
    );
    for frame in found.as_array().unwrap() {
        assert!(frame["planted"] == 0 && frame["ran"] == false && frame["overflow"] == 0, "{found}");
        assert!(frame["asText"].as_u64() >= Some(6), "{found}");
    }
    assert_eq!(found[0]["colours"], found[2]["colours"], "the policy lets the page's own style through");
    assert!((0..2).all(|n| found[0]["colours"][n] != found[1]["colours"][n]), "{found}");

    // And the policy without the escaping's.
    let planted = page.replace("<main>", &format!("<main>{markup}"));
    f.write("planted.html", &planted);
    let found = measure(&f, &[("planted.html", 360, "light")]);
    assert!(found[0]["planted"] == 2 && found[0]["ran"] == false, "{found}");
    assert_eq!(requests.try_recv().ok(), None);

    // With neither, this test sees both the script and the request.
    f.write("neither.html", planted.replace("Content-Security-Policy", "x"));
    assert_eq!(measure(&f, &[("neither.html", 360, "light")])[0]["ran"], true);
    assert!(requests.try_iter().any(|line| line.starts_with("GET")));
}

#[test]
fn five_hundred_runs_fit_a_phone() {
    let Some(f) = fixture_with("chromium") else { return };
    let mut words = "batch --join settled --jobs 4 --json".to_owned();
    for n in 0..500 {
        let script = format!("seq 5000 | tee out.txt; test {} != 7", n % 50);
        f.write(&format!("../outside/{n}.md"), format!("---\nrun: {script}\n---\n# Task{n:0100}\n"));
        words.push_str(&format!(" ../outside/{n}.md"));
    }
    let batch = f.cli(&format!("{words} --source .")).code(1).json();
    f.cli(&format!("report {}", text(&batch["batchId"]))).code(0);
    let size = f.read("report.html").len();
    assert!(size < 3 << 20, "{size} bytes");
    let found = measure(&f, &[("report.html", 360, "light"), ("report.html", 1200, "dark")]);
    for frame in found.as_array().unwrap() {
        assert!(frame["runs"] == 500 && frame["bars"] == 500 && frame["overflow"] == 0, "{found}");
    }
}
