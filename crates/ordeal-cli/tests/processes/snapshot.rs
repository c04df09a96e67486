//! Migrations and seeding run once, unless something that they leave would be lost.

use crate::support::{Folder, assert_says};

/// The service reads the seeds that `migrate` has sent to `store`, which runs `keep` for each.
fn explore(keep: &str, migrate: &str) -> String {
    let config = format!(
        r#"
app = {{ snapshot = true }}
faults = {{ kinds = ["pause"], placements = ["before"], hold = "200ms", watch = 0 }}
process = [
  {{ name = "store", run = "python3 store.py" }},
  {{ name = "migrate", run = ["sh", "-c", "python3 migrate.py {{store}} && {migrate}"], needs = "store" }},
  {{ name = "web", run = "python3 store.py", needs = "migrate" }},
]
operation = [
  {{ name = "home", request = "GET http://web/" }},
  {{ name = "seeds", request = "GET http://store/", expect.text = "1" }},
]
"#
    );
    let store = format!(
        "import os, http.server as s
os.chdir(os.environ['DATA_DIR'])
memory = []
class Store(s.BaseHTTPRequestHandler):
    def do_POST(self):
        {keep}
        self.do_GET()
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'%d' % len(memory + os.listdir()))
s.HTTPServer(('127.0.0.1', int(os.environ['PORT'])), Store).serve_forever()"
    );
    let job = "import sys, urllib.request as r\nr.urlopen('http://' + sys.argv[1], b'')";
    let folder = Folder::with(&[("ordeal.toml", &config), ("store.py", &store), ("migrate.py", job)]);
    folder.text(&["explore", "--jobs=2"], 0)
}

const ON_DISK: &str = "os.mkdir(os.urandom(4).hex())";

#[test]
fn a_job_is_left_out_if_its_work_is_in_a_data_folder_and_else_runs_again() {
    for said in [explore(ON_DISK, "true"), explore("memory.append(1)", "touch {data}/done")] {
        assert_says(&said, &["from a snapshot"]);
        assert!(!said.contains("second start") && !said.contains("did not start"), "{said}");
    }
}

#[test]
fn a_job_that_writes_beside_the_code_runs_at_each_reset() {
    assert!(!explore(ON_DISK, "touch flags.json").contains("snapshot"));
}
