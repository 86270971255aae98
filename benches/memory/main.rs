//! The peak memory that hostile bodies take, beyond the body itself. Linux only.
//!
//! Run it with `cargo bench --bench memory`, or `MB=31 cargo bench --bench memory -- tools` for larger bodies and
//! the shapes that have a word in their name. Each step runs in a process of its own, with 4 GiB and 60 s of CPU.

mod shapes;

use std::hash::DefaultHasher;
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use bytes::Bytes;
use rlimit::Resource;
use shapes::{FORM, SHAPES, Shape};
use spendgate::dialect::{Request, can_be_counted};
use spendgate::facts::{Edits, Effort, Route, Shortening};
use spendgate::pricing::{Model, Tokenizer};
use spendgate::vendors::ProviderKind;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TOKENIZER: Tokenizer = Tokenizer::O200kBase;

/// Something that the gateway may do with a request once it is read.
type Step = (&'static str, fn(&Request));

const STEPS: &[Step] = &[
    ("hash", |request| drop(request.hash_prompt(DefaultHasher::new(), vec![1]))),
    ("find ids", |request| drop(request.named_ids())),
    ("instruct", |request| drop(request.with_instructions("Be brief."))),
    ("tokenize", |request| _ = request.count_input(Some(TOKENIZER))),
    ("trim", |request| {
        request.shorten(Shortening { max_input_tokens: Some(1000), keep_passages: Some(1) }, Some("d"), None);
    }),
    ("size files", |request| _ = request.measure_files()),
    ("to openai", |request| send(request, ProviderKind::Openai)),
    ("to anthropic", |request| send(request, ProviderKind::Anthropic)),
    ("to gemini", |request| send(request, ProviderKind::Gemini)),
    ("to mistral", |request| send(request, ProviderKind::Mistral)),
    ("to deepseek", |request| send(request, ProviderKind::Deepseek)),
    ("to responses", |request| send_in(request, Route::Responses)),
    ("to generateContent", |request| send_in(request, Route::GenerateContent)),
    ("count at openai", |request| count(request, ProviderKind::Openai)),
    ("count at anthropic", |request| count(request, ProviderKind::Anthropic)),
    ("count new turns", |request| {
        if request.is_knowable() {
            let turn = request.after_turns(1).as_one_turn();
            count(&turn, ProviderKind::Anthropic);
        }
    }),
];

fn model() -> Model {
    Model::new("swapped".into(), "provider".into())
}

fn send(request: &Request, kind: ProviderKind) {
    let edits = Edits { cap: Some(100), effort: Some(Effort::Low), ..Edits::default() };
    drop(request.outgoing(&model(), &kind.quirks(), &edits));
}

fn send_in(request: &Request, format: Route) {
    let model = Model { routes: vec![format], states_routes: true, ..model() };
    drop(request.outgoing(&model, &ProviderKind::Compatible.quirks(), &Edits::default()));
}

fn count(request: &Request, kind: ProviderKind) {
    if can_be_counted(request.facts(), &model(), &kind.quirks()) {
        request.for_counting(&model(), &kind.quirks());
    }
}

fn main() {
    let megabytes = env::var("MB").map_or(8, |text| text.parse().expect("a whole number in MB"));
    let words: Vec<String> = env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [flag, shape, step] = &words[..]
        && flag == "--one"
    {
        let shape = SHAPES.iter().find(|(name, ..)| name == shape).expect("a shape");
        return run(shape, STEPS.iter().find(|(name, _)| name == step).expect("a step"), megabytes * 1_000_000);
    }
    println!("| Shape | Body, MB | Read, ms | Peak, MB | Times the body | In | Slowest step, ms |");
    println!("|---|---|---|---|---|---|---|");
    SHAPES.iter().filter(|(name, ..)| words.iter().all(|word| name.contains(word))).for_each(report);
}

/// Prints the shape's row, with the step that took the most memory and the one that took the most time.
fn report((name, ..): &Shape) {
    let (mut body, mut read_ms, mut largest, mut slowest) = (0.0, f64::MAX, (-1.0, ""), (-1.0, ""));
    for &(step, _) in STEPS {
        let program = env::current_exe().expect("this program's path");
        let output = Command::new(program).args(["--one", name, step]).output().expect("this program runs");
        let figures: Vec<f64> =
            String::from_utf8_lossy(&output.stdout).split_whitespace().flat_map(str::parse).collect();
        let [bytes, read, peak, took, is_refused] = figures[..] else {
            return println!("| {name} | | | | | {step}: {} | |", output.status);
        };
        (body, read_ms) = (bytes, read_ms.min(read));
        if peak > largest.0 {
            largest = (peak, if is_refused > 0.0 { "refused" } else { step });
        }
        if took > slowest.0 && is_refused == 0.0 {
            slowest = (took, step);
        }
    }
    let (megabytes, peak, times) = (body / 1e6, largest.0 / 1e6, largest.0 / body);
    let (step, slowest) = (largest.1, format!("{:.0} {}", slowest.0.max(0.0), slowest.1));
    println!("| {name} | {megabytes:.1} | {read_ms:.1} | {peak:.1} | {times:.1} | {step} | {slowest} |");
}

fn run(shape: &Shape, &(name, step): &Step, bytes: usize) {
    for (resource, limit) in [(Resource::AS, 4 << 30), (Resource::CPU, 60)] {
        resource.set(limit, limit).expect("a limit can be lowered");
    }
    let (route, body) = (shape.1, Bytes::from(shapes::body(shape, bytes)));
    let content_type = if route == Route::Transcriptions { FORM } else { "application/json" };
    let read = || Request::read_upload(route, content_type, body.clone(), &<_>::default());
    // The vocabulary is loaded once for all calls.
    if name == "tokenize" {
        TOKENIZER.count("a");
    }
    fs::write("/proc/self/clear_refs", "5").expect("the peak can be reset");
    let (before, began) = (peak_bytes(), Instant::now());
    let request = read();
    let read_ms = began.elapsed().as_secs_f64() * 1e3;
    request.iter().for_each(step);
    let step_ms = began.elapsed().as_secs_f64() * 1e3 - read_ms;
    println!(
        "{} {read_ms} {} {step_ms} {}",
        body.len(),
        peak_bytes().saturating_sub(before),
        u8::from(request.is_err())
    );
}

/// Of resident memory.
fn peak_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").expect("Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    line.and_then(|kilobytes| kilobytes.trim().parse::<u64>().ok()).expect("a peak") * 1024
}
