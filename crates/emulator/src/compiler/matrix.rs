//! AMD's 16×16×16 matrix instructions, as calls into `kernel/matrix.rs`.

/// Each intrinsic's name, the elements of an operand and of the result in a lane, whether the
/// operands are bf16, and its parameters after the three tiles.
const INSTRUCTIONS: [(&str, [usize; 2], bool, &str); 6] = [
    ("mfma.f32.16x16x16f16", [4, 4], false, ", i32 %cbsz, i32 %abid, i32 %blgp"),
    ("mfma.f32.16x16x16bf16.1k", [4, 4], true, ", i32 %cbsz, i32 %abid, i32 %blgp"),
    ("wmma.f32.16x16x16.f16.v8f32.v16f16", [16, 8], false, ""),
    ("wmma.f32.16x16x16.bf16.v8f32.v16i16", [16, 8], true, ""),
    ("wmma.f32.16x16x16.f16.v8f32.v8f16", [8, 8], false, ""),
    ("wmma.f32.16x16x16.bf16.v8f32.v8i16", [8, 8], true, ""),
];

/// Their definitions in LLVM's IR. Each fills a `Lane`.
pub fn intrinsics() -> String {
    let definitions = INSTRUCTIONS.map(|(name, [factors, sums], is_bf16, modifiers)| {
        let operand = format!("<{factors} x {}>", if is_bf16 { "i16" } else { "half" });
        let (result, is_bf16) = (format!("<{sums} x float>"), u8::from(is_bf16));
        format!(
            "define internal {result} @amdgcn.{name}({operand} %a, {operand} %b, {result} %c{modifiers}) {{
  %lane = alloca [96 x i8], align 32
  %at.b = getelementptr i8, ptr %lane, i32 32
  %at.c = getelementptr i8, ptr %lane, i32 64
  store {operand} %a, ptr %lane, align 4
  store {operand} %b, ptr %at.b, align 4
  store {result} %c, ptr %at.c, align 4
  call void @emulator_matrix_product(ptr %lane, i32 {factors}, i32 {is_bf16})
  %d = load {result}, ptr %at.c, align 4
  ret {result} %d
}}
"
        )
    });
    "declare void @emulator_matrix_product(ptr, i32, i32) nounwind\n".to_owned()
        + &definitions.concat()
}
