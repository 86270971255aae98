//! The fuzz targets' checks, on their seeds and on small changes to those. Each finding of the fuzzer is a seed.

#[path = "../../fuzz/src/lib.rs"]
mod checks;

use std::fs;
use std::path::Path;

const CHANGES_PER_SEED: usize = 40;

fn run(target: &str, check: fn(&[u8])) {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target)).unwrap() {
        let (seed, mut random) = (fs::read(entry.unwrap().path()).unwrap(), fastrand::Rng::with_seed(1));
        check(&seed);
        for _ in 0..CHANGES_PER_SEED {
            let (mut changed, [at, from]) = (seed.clone(), [(); 2].map(|()| random.usize(..seed.len())));
            changed.splice(at..at + random.usize(..=1), seed[from..].iter().copied().take(random.usize(..4)));
            check(&changed);
        }
    }
}

macro_rules! targets {
    ($($target:ident),+) => {$(
        #[test]
        fn $target() {
            run(stringify!($target), checks::$target::check);
        }
    )+};
}

targets!(amount, batch, journal, request, schedule, stream);
