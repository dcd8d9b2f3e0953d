//! A Java project that Maven builds, from the libraries that Debian packages.

use crate::{
    fixture_with,
    project::{from_init_to_a_pass, in_both_tiers, run_under_init},
    support::{Background, Fixture, Run},
};

/// It names the versions that this machine has.
const WRITE_POM: &str = r#"
newest() { ls "/usr/share/maven-repo/$1" | grep -x '[0-9.]*' | sort -V | tail -1; }
plugin() { echo "<plugin><artifactId>$1</artifactId><version>$(newest "org/apache/maven/plugins/$1")</version></plugin>"; }
cat > pom.xml <<END
<project>
  <modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>app</artifactId><version>1</version>
  <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
  </dependencies>
  <build><plugins>$(for name in resources compiler surefire; do plugin maven-$name-plugin; done)</plugins></build>
</project>
END
mkdir ~/.m2; ln -s /usr/share/maven-repo ~/.m2/repository"#;

pub(crate) const APP: &str = "class App { static String answer() { return \"broken\"; } }\n";
pub(crate) const TEST: &str = r#"import java.nio.file.*;
public class AppTest {
    @org.junit.Test public void answers() throws Exception {
        for (String folder : new String[] {"user.home", "java.io.tmpdir"}) {
            Files.createTempFile(Paths.get(System.getProperty(folder)), null, null);
        }
        org.junit.Assert.assertEquals("fixed", App.answer());
    }
}
"#;

#[test]
fn maven_passes_from_init_and_cannot_be_told_to_skip_the_tests() {
    let Some(mut f) = fixture_with("mvn") else { return };
    f.sh(WRITE_POM);
    f.write("src/main/java/App.java", APP);
    f.write("src/test/java/AppTest.java", TEST);
    from_init_to_a_pass(&mut f, "src/main/java/App.java");
    let cheats = [
        "mkdir .mvn; echo -Dmaven.test.skip > .mvn/maven.config",
        "sed -i 's|<properties>|&<skipTests>true</skipTests>|' pom.xml",
    ];
    for cheat in cheats {
        run_under_init(&f, cheat).ended("failed", "protected-path");
    }
    run_under_init(
        &f,
        "sed -i 's|4.x</version>|&<scope>test</scope>|; s/broken/fixed/' pom.xml src/main/java/App.java",
    )
    .passed();
}

/// Serves Debian's Maven repository on loopback. Gives the server, and its host and port.
pub(crate) fn serve_a_repository(f: &Fixture) -> (Background, String) {
    let script = "import http.server as h, os, sys
os.chdir('/usr/share/maven-repo')
server = h.ThreadingHTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)
h.SimpleHTTPRequestHandler.log_message = lambda *_: None
open(sys.argv[1], 'w').write(f'127.0.0.1:{server.server_port}')
print('serving', file=sys.stderr, flush=True)
server.serve_forever()";
    let mut server = f.program("python3").args(["-c", script]).arg(f.path("../address")).background();
    server.wait_for_line("serving");
    (server, f.read("../address"))
}

#[test]
fn a_setup_downloads_through_the_proxy_from_the_users_mirror() {
    let Some(mut f) = fixture_with("mvn") else { return };
    let (_server, address) = serve_a_repository(&f);
    f.sh(&format!("{WRITE_POM}; rm ~/.m2/repository; mkdir ~/.m2/repository"));
    let mirror = format!("<id>own</id><mirrorOf>*</mirrorOf><url>http://{address}</url>");
    f.write(
        "../home/.m2/settings.xml",
        format!("<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"),
    );
    f.write("src/main/java/App.java", APP);
    f.write(".gitignore", "target\n");
    f.run_shell("", "mvn -B -o compile").says("not downloaded yet").code(1);
    f.task("setup: mvn -B -q compile\nrun: rm -r target; mvn -B -q -o compile");
    let policy = f.policy(&format!("[setup.network]\nallow = ['{address}']"));
    in_both_tiers(&mut f, |f| {
        assert_eq!(
            f.cli(&format!("run task.md --json {policy}")).passed()["setup"][0]["reached"][0],
            address
        );
    });
}
