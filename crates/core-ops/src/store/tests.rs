//! The files in `version_1` are what users have. Never change them: a release must read them as
//! they are, and find each record under its problem.

use crate::hal::Geometry;
use std::fs;

use proptest::prelude::*;

use super::*;
use crate::DType;
use crate::base::document::load;
use crate::hal::*;

const JSON: &str = include_str!("version_1/export.json");
const BINARY: &[u8] = include_bytes!("version_1/export.bin");
const STORED_NAME: &str = "v1-6611782d142fea0c.plan";
const STORED: &[u8] = include_bytes!("version_1/stored.plan");

fn target(change: impl FnOnce(&mut Properties, &mut PlanOptions), variable: &str) -> Target {
    let mut properties = Properties {
        platform: PlatformKind::Hip,
        name: "A GPU".into(),
        architecture: "gfx1030".into(),
        processors: 36,
        memory: 1 << 34,
        libraries: vec!["MIOpen 3.4.0".into(), "rocBLAS 4.4.1".into()],
        compiler_identity: String::new(),
        capabilities: Capabilities {
            wave_width: 32,
            threads_per_processor: 2048,
            shared_memory: 1 << 16,
            matrix_cores: &[],
            tile_registers: None,
            has_product_epilogues: false,
            has_coarse_f16: false,
            layer_library: Some("MIOpen"),
            graph_fault: None,
        },
    };
    let (search, workspace_limit) = (Search::Find, 1 << 30);
    let mut options =
        PlanOptions { search, workspace_limit, deterministic: false, tf32: false, solver: None };
    change(&mut properties, &mut options);
    Target::new(&properties, &options, [(variable.into(), "0".into())].into_iter())
}

fn usual_target() -> Target {
    target(|_, _| {}, "HOME")
}

/// One of each kind of problem, and what version 1 knew about it.
fn records() -> Vec<Record> {
    let (dtype, format, epsilon) = (DType::F32, Format::ChannelsFirst, Real::new(1e-5));
    let conv =
        Geometry::new(&[1, 2, 6, 6], &[3, 2, 3, 3], [&[2, 1], &[1, 0], &[1, 1]]).of(dtype, format);
    let half = Convolution { dtype: DType::BF16, format: Format::ChannelsLast, ..conv.clone() };
    let norm = BatchNorm { dtype, format, shape: conv.input.clone(), epsilon };
    let flat = |activation| Pointwise { dtype: DType::F16, len: 7, activation };
    let [lhs, rhs] = [false, true].map(|column_major| MatrixLayout {
        column_major,
        leading: 8,
        batch_stride: 64,
    });
    let fused = FusedConvolution {
        convolution: conv.clone(),
        bias: true,
        norm: Some(epsilon),
        residual: false,
        activation: Some(Activation::LeakyRelu(Real::new(0.1))),
    };
    let solver = Some(Choice { id: 85, family: Some(1), workspace: 2592, ..Choice::default() });
    let engine = Some(Choice { id: 7, knobs: vec![(2, -1), (14, 3)], ..Choice::default() });
    let (vendor, kernel) = (Some(Winner::Vendor), Some(Winner::Kernel));
    [
        (Problem::Convolution(conv.clone(), Direction::Forward), solver.clone(), None, None),
        (Problem::Convolution(half, Direction::BackwardData), solver, None, vendor),
        (Problem::Convolution(conv, Direction::BackwardWeight), None, None, kernel),
        (Problem::FusedConvolution(fused), engine, Some(Verdict::Agrees), None),
        (
            Problem::FusedNorm(norm.clone(), NormMode::Backward, Activation::Relu),
            None,
            Some(Verdict::Disagrees),
            None,
        ),
        (Problem::BatchNorm(norm, NormMode::Training), None, None, kernel),
        (Problem::Activation(flat(Activation::Sigmoid)), None, None, kernel),
        (Problem::ActivationBackward(flat(Activation::Tanh)), None, None, vendor),
        (
            Problem::Matmul(Matmul { dtype, batch: 2, m: 3, n: 4, k: 5, lhs, rhs }),
            None,
            None,
            vendor,
        ),
    ]
    .map(|(problem, choice, verdict, winner)| Record {
        problem: problem.to_string(),
        choice,
        verdict,
        winner,
    })
    .into()
}

fn sample() -> Archive {
    records().into_iter().map(|record| (usual_target(), record)).collect()
}

#[test]
fn the_exports_of_version_1_are_read() {
    assert_eq!(load(JSON.as_bytes()), Ok(sample()));
    assert_eq!(load(BINARY), Ok(sample()));
    assert!(sample().to_binary().len() * 3 < sample().to_json().len());
}

#[test]
fn a_store_of_version_1_is_read() {
    let cache = tempfile::tempdir().unwrap();
    let mut store = Store::at(cache.path());
    store.plans.write_plain(STORED_NAME, STORED).unwrap();
    let record = records().remove(0);
    assert_eq!(store.get(&usual_target(), &record.problem), Some(record));
}

#[test]
fn a_record_serves_only_its_own_gpu_libraries_and_settings() {
    let cache = tempfile::tempdir().unwrap();
    let (mut store, record) = (Store::at(cache.path()), records().remove(0));
    store.put(&usual_target(), record.clone()).unwrap();
    let changes: [fn(&mut Properties, &mut PlanOptions); 9] = [
        |gpu, _| gpu.platform = PlatformKind::Cuda,
        |gpu, _| gpu.name.push('2'),
        |gpu, _| gpu.architecture.push('a'),
        |gpu, _| gpu.processors += 1,
        |gpu, _| gpu.libraries[1].push('0'),
        |_, options| options.search = Search::Exhaustive,
        |_, options| options.workspace_limit -= 1,
        |_, options| options.deterministic = true,
        |_, options| options.tf32 = true,
    ];
    let others = changes.map(|change| target(change, "HOME"));
    for other in others.into_iter().chain([target(|_, _| {}, "MIOPEN_DEBUG_CONV_GEMM")]) {
        assert_eq!(store.get(&other, &record.problem), None, "{other:?}");
    }
    assert!(store.get(&target(|_, _| {}, "MIOPEN_LOG_LEVEL"), &record.problem).is_some());
}

#[test]
fn an_import_drops_verdicts_marks_choices_and_replaces_nothing() {
    let cache = tempfile::tempdir().unwrap();
    let mut store = Store::at(cache.path());
    let own = Record { choice: None, winner: Some(Winner::Kernel), ..records().remove(0) };
    store.put(&usual_target(), own.clone()).unwrap();
    assert_eq!(store.import(sample()).unwrap(), Imported { added: 7, known: 1, only_verdicts: 1 });
    let (mut archive, unreadable) = store.archive().unwrap();
    let plans = archive.targets.remove(0).plans;
    assert!(plans.len() == 8 && unreadable == 0 && plans.contains(&own));
    assert!(plans.iter().all(|record| record.verdict.is_none()));
    let marks: Vec<_> = plans.iter().flat_map(|it| &it.choice).map(|it| it.imported).collect();
    assert_eq!(marks, [true, true]);
}

fn with_room_for(plans: u64, cache: &Path) -> Store {
    Store { plans: Folder::new(cache, "plans", plans * folder::BLOCK), ..Store::at(cache) }
}

/// A record for each number, with that as its problem.
fn numbered(numbers: std::ops::Range<u32>) -> Archive {
    let record = |it: u32| Record { problem: it.to_string(), ..records().remove(0) };
    numbers.map(|it| (usual_target(), record(it))).collect()
}

#[test]
fn an_import_fills_the_store_or_is_refused_whole() {
    let cache = tempfile::tempdir().unwrap();
    let open = || with_room_for(64, cache.path());
    let import = |numbers| open().import(numbered(numbers));
    assert_eq!(import(0..62).unwrap().added, 62);
    assert!(import(60..65).unwrap_err().to_string().contains("room for only 2 of"));
    assert_eq!(open().archive().unwrap().0.records(), 62);
    assert_eq!(import(60..64).unwrap().added, 2);
    assert_eq!(open().archive().unwrap().0.records(), 64);
}

#[test]
fn what_an_import_reports_is_there_whatever_else_runs() {
    let cache = tempfile::tempdir().unwrap();
    let open = || with_room_for(300, cache.path());
    let import = |first: u32| open().import(numbered(first..first + 200));
    let stored = || open().archive().unwrap().0.records();
    std::thread::scope(|scope| {
        let both = [0, 200].map(|first| scope.spawn(move || import(first)));
        let added: usize =
            both.into_iter().flat_map(|it| it.join().unwrap()).map(|it| it.added).sum();
        assert_eq!((added, stored()), (200, 200));

        assert_eq!(open().clear().unwrap(), 200);
        let importing = scope.spawn(|| import(0));
        let mut removed = 0;
        while !importing.is_finished() {
            removed += open().clear().unwrap();
        }
        assert_eq!(importing.join().unwrap().unwrap().added, 200);
        assert!([(0, 200), (200, 0)].contains(&(removed, stored())));
    });

    open().clear().unwrap();
    let folder = cache.path().join("plans");
    (0..150).for_each(|it| fs::write(folder.join(format!(".burn-miopen-{it}")), "cut").unwrap());
    assert_eq!((import(0).unwrap().added, open().clear().unwrap()), (200, 200));
}

#[test]
fn a_verdict_covers_one_algorithm_on_one_layer_at_sizes_within_a_factor_of_two() {
    let check = |batch, channels, length, id, knob| {
        let (input, weight) = ([batch, channels, 1, length], [4, channels, 1, 1]);
        let conv = Geometry::new(&input, &weight, [&[1; 2], &[0; 2], &[1; 2]])
            .of(DType::F32, Format::ChannelsFirst);
        let choice = Choice { id, knobs: vec![(2, knob)], workspace: length, ..Choice::default() };
        check_of(&Problem::Convolution(conv, Direction::Forward), Some(&choice))
    };
    let base = check(4, 8, 64, 1, 0);
    assert_eq!(base, check(7, 8, 127, 1, 0));
    let others = [
        check(8, 8, 64, 1, 0),
        check(4, 9, 64, 1, 0),
        check(4, 8, 128, 1, 0),
        check(4, 8, 64, 2, 0),
        check(4, 8, 64, 1, 1),
    ];
    assert!(!others.contains(&base));
}

#[test]
fn a_file_from_a_windows_editor_reads_the_same() {
    let saved = format!("\u{feff}{}\r\n", JSON.replace('\n', "\r\n"));
    assert_eq!(load(saved.as_bytes()), Ok(sample()));
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let long = "x".repeat(5000);
    for (from, to, cause) in [
        (
            "\"version\": 1",
            "\"version\": 2, \"new\": 0",
            "version 2, and this release reads 1 to 1",
        ),
        ("burn-miopen plans", "other", "its format is \"other\""),
        ("\"id\": 85", "\"id\": 85, \"code\": \"7f454c46\"", "unknown field `code`"),
        ("\"id\": 85", "\"id\": -1", "expected u32 at line"),
        ("A GPU", "\\u001b[2J", "target 1 has a control character"),
        ("len=7 tanh", &long, "plan 1 of target 1 has a text of 5024 bytes"),
        ("backward f16 len=7 tanh", "forward f16 len=7 sigmoid", "plan 2 of target 1 repeats"),
        ("\"disagrees\"", "null", "has no choice, verdict or winner"),
        (JSON, "", "EOF while parsing"),
    ] {
        let error = load::<Archive>(JSON.replace(from, to).as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let error = load::<Archive>(&[BINARY, BINARY].concat()).unwrap_err();
    assert!(error.contains("other bytes follow"), "{error}");
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let cache = tempfile::tempdir().unwrap();
    let huge = cache.path().join("huge");
    fs::File::create(&huge).unwrap().set_len(1 << 36).unwrap();
    assert!(Archive::read(&huge).unwrap_err().to_string().contains("the limit of 32 MiB"));

    let mut packer =
        flate2::write::ZlibEncoder::new(BINARY[..8].to_vec(), flate2::Compression::fast());
    io::Write::write_all(&mut packer, &vec![0; 33 << 20]).unwrap();
    let error = load::<Archive>(&packer.finish().unwrap()).unwrap_err();
    assert!(error.contains("the limit of 32 MiB"), "{error}");

    let mut crowded = sample();
    crowded.targets[0].plans.resize(MOST_RECORDS + 1, Record::default());
    assert!(load::<Archive>(&crowded.to_json()).unwrap_err().contains("the limit is 16384"));
}

#[test]
fn a_cut_binary_file_is_refused() {
    assert!((0..BINARY.len()).all(|len| load::<Archive>(&BINARY[..len]).is_err()));
}

proptest! {
    #![proptest_config(crate::seeded_cases(256))]

    #[test]
    fn a_changed_binary_file_is_never_misread(position in 0..BINARY.len(), flip in 1..=255u8) {
        let mut bytes = BINARY.to_vec();
        bytes[position] ^= flip;
        prop_assert!(load::<Archive>(&bytes).ok().is_none_or(|archive| archive == sample()));
    }
}
