//! Answers a prompt, with the pretrained SmolLM2-135M-Instruct.

mod model;
#[path = "../pretrained/mod.rs"]
mod pretrained;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Error, Result, ensure};
use burn::tensor::quantization::QuantValue;
use clap::{ArgMatches, Command, arg, value_parser};
use model::{Cache, Llama, MOST_TOKENS, RENAMES, VOCABULARY};
use tokenizers::Tokenizer;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// The tokens around each turn of a chat.
const TURN_START: u32 = 1;
const TURN_END: u32 = 2;

fn main() -> ExitCode {
    let options = Command::new("generate")
        .about("Answers a prompt, by the pretrained SmolLM2-135M-Instruct")
        .arg(arg!(<PROMPT> "A question or an instruction"))
        .args(pretrained::arguments())
        .args([
            arg!(--tokenizer <FILE> "The model's tokenizer.json, instead of the download")
                .value_parser(value_parser!(PathBuf)),
            arg!(--quantize <BITS> "Hold the weights in 8 or 4 bits").value_parser(["q8", "q4"]),
            arg!(--tokens <N> "The most tokens of the answer")
                .value_parser(value_parser!(u16).range(1..))
                .default_value("200"),
            arg!(--logits "Print each token's logits as a JSON array, instead of the text"),
        ])
        .get_matches();
    run(&options)
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(options: &ArgMatches) -> Result<()> {
    let path = pretrained::file(options, "tokenizer", MODEL, "tokenizer.json")?;
    let tokenizer = tokenizer(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut tokens =
        chat(&tokenizer, options.get_one::<String>("PROMPT").expect("it is required"))?;
    let most = usize::from(*options.get_one::<u16>("tokens").expect("it has a default"));
    ensure!(
        tokens.len() + most <= MOST_TOKENS,
        "the prompt's {} tokens and --tokens {most} are more than the model's {MOST_TOKENS}",
        tokens.len()
    );

    let device = pretrained::device(options)?;
    let weights = pretrained::file(options, "weights", MODEL, "model.safetensors")?;
    let mut model = pretrained::load(Llama::new(&device), &weights, &RENAMES, &[], &device)?;
    if let Some(bits) = options.get_one::<String>("quantize") {
        model = model.quantized(if bits == "q8" { QuantValue::Q8S } else { QuantValue::Q4S });
    }

    let (mut cache, mut text, mut times) =
        (Cache::default(), tokenizer.decode_stream(true), Vec::new());
    let mut out = std::io::stdout();
    while times.len() < most && tokens != [TURN_END] {
        let logits = model.forward(&tokens, &mut cache, &device);
        tokens = logits.clone().argmax(0).try_into_data()?.iter().collect();
        times.push(Instant::now());
        if options.get_flag("logits") {
            writeln!(out, "{:?}", logits.try_into_data()?.iter().collect::<Vec<f32>>())?;
        } else if let Some(piece) = text.step(tokens[0]).map_err(Error::from_boxed)? {
            write!(out, "{piece}").and_then(|()| out.flush())?;
        }
    }
    if !options.get_flag("logits") {
        writeln!(out)?;
    }
    // The first token reads the prompt, and the second compiles for a single one.
    if let [_, second, .., last] = times[..] {
        eprintln!(
            "{} tokens, {:.1} a second",
            times.len(),
            (times.len() - 2) as f64 / (last - second).as_secs_f64()
        );
    }
    Ok(())
}

fn tokenizer(path: &Path) -> Result<Tokenizer> {
    let text = std::fs::read_to_string(path)?;
    let mut tokenizer: Tokenizer =
        text.trim_start_matches('\u{feff}').parse().map_err(Error::from_boxed)?;
    let tokens = tokenizer.get_vocab_size(true);
    ensure!(tokens == VOCABULARY, "it has {tokens} tokens, and the model has {VOCABULARY}");
    // A prompt that spells out a control token means those letters.
    tokenizer.set_encode_special_tokens(true);
    Ok(tokenizer)
}

/// The user's turn, and the start of the model's.
fn chat(tokenizer: &Tokenizer, prompt: &str) -> Result<Vec<u32>> {
    let mut tokens = Vec::new();
    for (control, text) in
        [(TURN_START, &*format!("user\n{prompt}")), (TURN_END, "\n"), (TURN_START, "assistant\n")]
    {
        tokens.push(control);
        tokens.extend(tokenizer.encode(text, false).map_err(Error::from_boxed)?.get_ids());
    }
    Ok(tokens)
}
