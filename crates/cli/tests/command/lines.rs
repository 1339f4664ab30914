//! What `driver` makes of lines and files, with no device.

use serde_json::{Value, json};

use crate::program::{assert_says, feed, run};

fn problem(line: &str) -> Value {
    run(&format!("driver --dry-run {line}"), &[]).ending(0).json().remove(0)
}

#[test]
fn a_bare_kind_has_miopendrivers_defaults() {
    let conv = json!({
        "line": null, "kind": "conv", "dtype": "f32",
        "input": [100, 3, 32, 32], "weight": [32, 3, 3, 3], "output": [100, 32, 30, 30],
        "stride": [1, 1], "padding": [0, 0], "dilation": [1, 1], "groups": 1, "transposed": false,
        "input_layout": "channels-first", "weight_layout": "channels-first",
        "output_layout": "channels-first", "bias": false,
        "passes": ["forward", "backward_data", "backward_weight"],
        "iterations": 10, "verify": true, "time": false, "wall": false, "graph": false,
        "search": null, "solver": null, "guards": null, "tf32": null,
    });
    assert_eq!(problem("conv"), conv);
    let others = [
        (
            "bnormfp16",
            json!({"dtype": "f16", "input": [32, 3, 32, 32], "per_activation": true,
            "passes": ["training"], "saved": false, "running": false, "iterations": 1}),
        ),
        (
            "activbfp16",
            json!({"dtype": "bf16", "output": [100, 3, 32, 32], "iterations": 10,
            "activation": {"mode": "relu", "alpha": 1.0, "beta": 1.0, "gamma": 1.0},
            "passes": ["forward", "backward"]}),
        ),
        (
            "CBAInfer",
            json!({"output": [32, 32, 30, 30], "bias": true, "norm": true,
            "per_activation": true, "iterations": 1}),
        ),
    ];
    for (kind, expected) in others {
        let found = problem(kind);
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, it)| assert_eq!(&found[key], it, "{kind} {key}"));
    }
}

#[test]
fn a_norm_may_name_the_type_of_its_statistics() {
    for kind in ["bnormfp16", "bnormbfp16"] {
        assert_eq!(problem(&format!("{kind}fp32")), problem(kind));
        assert_says(
            run(&format!("driver {kind}fp32 -n 2 -H 4 -W 4 -m 1"), &[]).ending(0).stdout,
            "; verified",
        );
    }
}

#[test]
fn short_and_long_flags_mean_the_same() {
    let pairs = [
        (
            "conv -_ 3 -n 2 -c 4 -! 9 -H 10 -W 11 -k 6 -@ 1 -y 2 -x 5 -# 3 -u 4 -v 5 -$ 1 -p 2 -q 3 -^ 6 \
             -l 7 -j 8 -% 2 -Y 3 -X 4 -m trans -g 2 -b 1 -F 6 -V 0 -t 1 -i 7 -s 1 -J 1 -~ 2 -I NDHWC -M 0",
            "conv --spatial_dim 3 --batchsize 2 --in_channels 4 --in_d 9 --in_h 10 --in_w 11 \
             --out_channels 6 --fil_d 1 --fil_h 2 --fil_w 5 --conv_stride_d 3 --conv_stride_h 4 \
             --conv_stride_w 5 --pad_d 1 --pad_h 2 --pad_w 3 --dilation_d 6 --dilation_h 7 --dilation_w 8 \
             --trans_output_pad_d 2 --trans_output_pad_h 3 --trans_output_pad_w 4 --mode trans \
             --group_count 2 --bias 1 --forw 6 --verify 0 --time 1 --iter=7 --search 1 \
             --use_hip_graph 1 --gpubuffer_check 2 --in_layout ndhwc --math_type 0",
        ),
        (
            "bnorm -D 2 -m 1 -b 1 -s 1 -L NDHWC -f 8 -x 0.5 -A 1.0 -B 0.",
            "bnorm --in_d 2 --mode 1 --back 1 --save 1 --layout NDHWC --activ_mode 8 --activ_alpha .5",
        ),
        (
            "activ -m 6 -A 2 -B -3 -G 4 -F 2",
            "activ --mode 6 --alpha 2 --beta -3 --gamma 4 --forw 2",
        ),
        ("CBAInfer -F 1 -M 1 -m 2", "CBAInfer --fusion_mode 1 --bnMode 1 --activMode 2"),
        ("CBAInfer -J 5", "./bin/MIOpenDriver CBAInfer --fusion_mode 1 --fusion_mode 5 --device 0"),
    ];
    pairs.into_iter().for_each(|(short, long)| assert_eq!(problem(short), problem(long)));
    let found = problem(pairs[0].0);
    assert_eq!(found["passes"], json!(["backward_data", "backward_weight", "backward_bias"]));
    assert_eq!((&found["search"], &found["guards"]), (&json!("exhaustive"), &json!("after")));
}

/// The shapes that MIOpenDriver 6.4.3 works with, as `MIOPEN_ENABLE_LOGGING=1` shows them.
#[test]
fn output_shapes_are_miopendrivers() {
    let cases: [(&str, &[usize]); 9] = [
        ("-H 224 -W 224 -k 64 -y 7 -x 7 -p 3 -q 3 -u 2 -v 2", &[64, 112, 112]),
        ("-H 17 -W 12 -y 3 -x 2 -l 3 -j 2 -u 2 -q 1", &[32, 6, 12]),
        ("-H 8 -W 9 -u 2 -v 2 -z same", &[32, 3, 5]),
        ("-H 8 -W 9 -y 4 -x 5 -p 7 -z same", &[32, 7, 9]),
        ("-H 8 -W 9 -p 2 -q 2 -z valid", &[32, 6, 7]),
        ("-H 8 -W 9 -p 1 -l 2 -z same", &[32, 6, 7]),
        ("-c 4 -k 6 -g 2 -m trans -u 2 -Y 1 -H 5 -W 5", &[6, 12, 7]),
        ("-m trans -H 4 -W 5 -v 3 -X 2 -q 2 -l 2 -z valid", &[32, 8, 13]),
        ("-_ 3 -! 6 -H 7 -W 8 -@ 2 -# 2 -$ 1 -^ 2", &[32, 3, 5, 6]),
    ];
    for (flags, shape) in cases {
        assert_eq!(
            problem(&format!("conv -n 1 {flags}"))["output"],
            json!([&[1], shape].concat()),
            "{flags}"
        );
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "# stem\nconv -n 2 --conv_stride_d 0\n\nbnorm -m 1\n";
    let logged = "\u{feff}MIOpen(HIP): Info [Handle] stream: 0x1\r\n\
        MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 2 \r\n\t\r\n\
        /opt/rocm/bin/MIOpenDriver bnorm -m 1 # spatial";
    let wide: Vec<u8> = logged.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let read = |bytes| feed("driver -V 0 --file - --dry-run", &[], bytes).ending(0);
    let expected = read(clean.as_bytes());
    let summary = |it: &Value| json!([it["line"], it["kind"], it["verify"]]);
    let summaries: Vec<_> = expected.json().iter().map(summary).collect();
    assert_eq!(summaries, [json!([2, "conv", false]), json!([4, "bnorm", false])]);
    assert_eq!(expected.stdout.lines().count(), 2);
    assert_eq!(read(logged.as_bytes()).stdout, expected.stdout);
    assert_eq!(feed("driver --dry-run --file -", &[], b"conv # a\rconv").ending(0).json().len(), 2);
    assert_eq!(read(&wide).stdout, expected.stdout);
}

#[test]
fn each_bad_line_gets_its_number_and_cause_and_spoils_no_other() {
    let bad = [
        ("pool -n 1", "\"pool\" is no supported kind"),
        ("convint8", "\"convint8\" is no supported kind"),
        ("MIOpenDriver", "the kind is missing"),
        ("conv --batch 1", "there is no flag \"--batch\""),
        ("activ -s 1", "there is no flag \"-s\""),
        ("conv -n 1 2", "expected a flag, and found \"2\""),
        ("conv -n", "--batchsize (-n) needs a value"),
        ("conv -n 3x", "--batchsize (-n) is \"3x\""),
        ("conv -u 0", "--conv_stride_h (-u) is \"0\""),
        ("conv -p -1", "--pad_h (-p) is \"-1\""),
        ("conv -i 0", "--iter (-i) is \"0\""),
        ("conv -F 8", "from 0 to 7"),
        ("conv -~ 3", "expected 0 or 1 or 2"),
        ("conv -g 2", "2 groups do not divide both 3 input and 32 output channels"),
        ("conv -H 2", "--fil_h spans 3, and the padded input only 2"),
        ("conv -m trans -Y 1", "--trans_output_pad_h (-Y) is \"1\""),
        ("conv -m trans -q 17", "--pad_w leaves nothing"),
        ("conv -I CHWN", "expected NCHW or NHWC"),
        ("conv -n 2147483647 -c 2147483647 -H 2147483647", "over the limit of 2^40"),
        ("conv -m trans -n 1 -c 1 -H 2147483647 -u 2147483647", "over the limit of 2^40"),
        ("conv -S 0 -s 1", "cannot --search"),
        ("conv -r 1", "--pad_val (-r) \"1\" is not supported"),
        ("conv -d x.bin", "--in_data (-d) \"x.bin\" is not supported"),
        ("conv -U fp8", "--in_cast_type (-U) \"fp8\" is not supported"),
        ("bnorm -A 2", "--alpha (-A) \"2\" is not supported"),
        ("bnorm -F 2 -I 1", "--inverse_variance (-I) \"1\" is not supported"),
        ("activ -A nan", "a finite number"),
        ("activ -m 11", "from 0 to 10"),
        (
            "MIOPEN_FIND_ENFORCE=3 MIOpenDriver conv",
            "MIOPEN_FIND_ENFORCE cannot be set for one line",
        ),
    ];
    let file = bad.map(|(line, _)| format!("{line}\n")).concat() + "activ";
    let output = feed("driver --dry-run --file -", &[], file.as_bytes()).ending(1);
    assert_eq!(output.stderr.lines().count(), bad.len());
    for ((error, (_, cause)), number) in output.stderr.lines().zip(bad).zip(1..) {
        assert!(error.starts_with(&format!("error: line {number}: ")), "{error}");
        assert_says(error, cause);
    }
    assert_eq!(output.json().iter().map(|it| &it["line"]).collect::<Vec<_>>(), [bad.len() + 1]);
}

#[test]
fn a_file_that_is_empty_missing_or_too_large_is_an_error() {
    assert_says(feed("driver --file -", &[], b"# nothing\n").ending(1).stderr, "holds no command");
    let file = tempfile::NamedTempFile::new().unwrap();
    let arguments = format!("driver --file {}", file.path().display());
    file.as_file().set_len((256 << 20) + 1).unwrap();
    assert_says(run(&arguments, &[]).ending(1).stderr, "over the limit of 256 MiB");
    drop(file);
    assert_says(run(&arguments, &[]).ending(1).stderr, "No such file");
    assert_says(run("driver conv --file x", &[]).ending(2).stderr, "not both");
}

#[test]
fn each_kind_lists_its_flags() {
    assert_says(run("driver CBAInferfp16 --help", &[]).ending(0).stdout, "--bnMode (-M)");
}
