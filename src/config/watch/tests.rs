use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::*;

const CONFIG: &str = "policy: policy.yaml
providers: { openai: { api_key: k } }
keys:
  - { name: web, secret: first, plan: free }
drain: 10s
max_body: 1000
";
const POLICY: &str = "default_plan: free\nplans: { free: {} }\n";

struct Watched {
    folder: TempDir,
    watcher: FileWatcher,
}

impl Watched {
    /// Lays the files out as Kubernetes does: each is a link through `..data`, which links to a folder.
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        publish(folder.path(), "first", CONFIG, POLICY);
        for name in ["config.yaml", "policy.yaml"] {
            symlink(Path::new("..data").join(name), folder.path().join(name)).unwrap();
        }
        let settings = Settings::load(Some(&folder.path().join("config.yaml"))).unwrap();
        Self { folder, watcher: FileWatcher::new(Arc::new(LiveSettings::new(settings))) }
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn poll(&mut self, times: usize) -> Vec<Reload> {
        (0..times).flat_map(|_| self.watcher.poll(|_| Ok(()))).collect()
    }

    /// What a second and a half of polls do. More polls must do nothing.
    #[track_caller]
    fn settle(&mut self) -> Vec<Reload> {
        let done = self.poll(6);
        assert_eq!(self.poll(10), []);
        done
    }

    #[track_caller]
    fn refuses(&mut self, cause: &str) {
        let done = self.settle();
        let is_it = matches!(&done[..], [Reload::ConfigRefused(error)] if error.to_string().contains(cause));
        assert!(is_it, "expected {cause:?} in {done:?}");
    }

    fn config(&self) -> Arc<Config> {
        self.watcher.live.current().config.clone()
    }
}

fn publish(folder: &Path, version: &str, config: &str, policy: &str) {
    fs::create_dir(folder.join(version)).unwrap();
    fs::write(folder.join(version).join("config.yaml"), config).unwrap();
    fs::write(folder.join(version).join("policy.yaml"), policy).unwrap();
    symlink(version, folder.join("..next")).unwrap();
    fs::rename(folder.join("..next"), folder.join("..data")).unwrap();
}

#[test]
fn a_config_is_loaded_however_it_is_replaced() {
    let mut files = Watched::new();
    assert_eq!(files.settle(), []);
    files.write("config.yaml", &CONFIG.replace("10s", "11s"));
    assert_eq!((files.settle(), files.config().drain.as_secs()), (vec![Reload::Config], 11));
    publish(files.folder.path(), "second", &CONFIG.replace("10s", "12s"), POLICY);
    assert_eq!((files.settle(), files.config().drain.as_secs()), (vec![Reload::Config], 12));
    files.write("draft", &CONFIG.replace("10s", "13s"));
    fs::rename(files.folder.path().join("draft"), files.folder.path().join("config.yaml")).unwrap();
    assert_eq!((files.settle(), files.config().drain.as_secs()), (vec![Reload::Config], 13));
}

#[test]
fn nothing_is_loaded_or_reported_while_the_file_is_being_written() {
    let (mut files, text) = (Watched::new(), CONFIG.replace("10s", "11s"));
    for length in 0..text.len() {
        files.write("config.yaml", &text[..length]);
        assert_eq!(files.poll(4), []);
    }
    files.write("config.yaml", &text);
    assert_eq!(files.settle(), [Reload::Config]);
}

#[test]
fn a_bad_or_abandoned_config_is_reported_once_and_the_policy_is_still_followed() {
    let mut files = Watched::new();
    let up_to = |end: &str| &CONFIG[..CONFIG.find(end).unwrap()];
    for (text, cause) in [
        ("", "it is empty"),
        (up_to("keys:"), "no longer has `keys`"),
        ("# Our gateway\n", "it is empty"),
        (up_to("  - {"), "no longer has `keys`"),
        (up_to("00\n"), "the middle of a line"),
        (up_to(", plan"), "line 4"),
        (&CONFIG.replace("10s", "soon"), "line 5"),
    ] {
        files.write("config.yaml", text);
        files.refuses(cause);
    }
    fs::remove_file(files.folder.path().join("config.yaml")).unwrap();
    files.refuses("can't read it");
    files.write("policy.yaml", &POLICY.replace("free: {}", "free: {}, pro: {}"));
    assert_eq!((files.settle(), files.config().keys.len()), (vec![Reload::Policy], 1));

    files.write("config.yaml", &format!("{}keys: []", up_to("keys:")));
    assert_eq!((files.settle(), files.config().keys.len()), (vec![Reload::Config], 0));
}

#[test]
fn a_signal_loads_what_only_looks_half_written() {
    let mut files = Watched::new();
    files.write("config.yaml", "policy: policy.yaml");
    files.refuses("SIGHUP");
    files.watcher.live.reload_all().unwrap();
    assert_eq!((files.settle(), files.config().keys.len()), (vec![], 0));
}

#[test]
fn files_that_are_valid_only_together_are_loaded_in_either_order() {
    let changes = [("config.yaml", CONFIG.replace("free", "basic")), ("policy.yaml", POLICY.replace("free", "basic"))];
    for (first, polls_between, refusals) in [(0, 0, 0), (0, 3, 0), (1, 3, 0), (0, 20, 1), (1, 20, 1)] {
        let mut files = Watched::new();
        files.write(changes[first].0, &changes[first].1);
        assert_eq!(files.poll(polls_between).len(), refusals);
        files.write(changes[1 - first].0, &changes[1 - first].1);
        assert_eq!(files.settle(), [Reload::Config]);
        assert_eq!(files.watcher.live.current().policy.default_plan.name, "basic");
    }
}

#[test]
fn a_config_is_loaded_once_its_policy_is_there_and_sound() {
    let mut files = Watched::new();
    files.write("config.yaml", &CONFIG.replace("10s", "11s"));
    files.write("policy.yaml", "plans: [");
    files.refuses("policy.yaml");
    files.write("config.yaml", &CONFIG.replace("policy.yaml", "other.yaml"));
    files.refuses("other.yaml");
    files.write("other.yaml", POLICY);
    assert_eq!(files.settle(), [Reload::Config]);
}
