; Appended to every module: amdgcn intrinsics in terms of the state in `kernel/state.rs`.
; That state never changes as one work-item sees it, so the optimizer may treat it as constant.
@emulator_local_id = external constant [3 x i32]
@emulator_group_id = external constant [3 x i32]
@emulator_group_size = external constant [3 x i32]
@emulator_group_count = external constant [3 x i32]
@emulator_lane = external constant i32
@emulator_dispatch_packet = external constant [64 x i8], align 8
@emulator_implicit_arguments = external constant [256 x i8], align 8
@emulator_arguments = external constant [4096 x i8], align 256
declare void @emulator_barrier() nounwind
declare i64 @emulator_shuffle(i64, i32) nounwind

define internal i32 @amdgcn.workitem.id.x() {
  %id = load i32, ptr getelementptr (i32, ptr @emulator_local_id, i32 0)
  ret i32 %id
}
define internal i32 @amdgcn.workitem.id.y() {
  %id = load i32, ptr getelementptr (i32, ptr @emulator_local_id, i32 1)
  ret i32 %id
}
define internal i32 @amdgcn.workitem.id.z() {
  %id = load i32, ptr getelementptr (i32, ptr @emulator_local_id, i32 2)
  ret i32 %id
}
define internal i32 @amdgcn.workgroup.id.x() {
  %id = load i32, ptr getelementptr (i32, ptr @emulator_group_id, i32 0)
  ret i32 %id
}
define internal i32 @amdgcn.workgroup.id.y() {
  %id = load i32, ptr getelementptr (i32, ptr @emulator_group_id, i32 1)
  ret i32 %id
}
define internal i32 @amdgcn.workgroup.id.z() {
  %id = load i32, ptr getelementptr (i32, ptr @emulator_group_id, i32 2)
  ret i32 %id
}
define internal ptr @amdgcn.dispatch.ptr() {
  ret ptr @emulator_dispatch_packet
}
define internal ptr @amdgcn.implicitarg.ptr() {
  ret ptr @emulator_implicit_arguments
}
define internal void @amdgcn.s.barrier() {
  call void @emulator_barrier()
  ret void
}
; Takes the place of a barrier in a group that is a single wave.
define internal void @amdgcn.wave.barrier() {
  call void @emulator_barrier()
  ret void
}
define internal i32 @amdgcn.ds.bpermute(i32 %byte, i32 %value) {
  %lane = lshr i32 %byte, 2
  %wide = zext i32 %value to i64
  %other = call i64 @emulator_shuffle(i64 %wide, i32 %lane)
  %word = trunc i64 %other to i32
  ret i32 %word
}
; MIOpen uses this only to tell the compiler that a value is the same in every lane.
define internal i32 @amdgcn.readfirstlane.i32(i32 %value) {
  ret i32 %value
}

; The hardware's approximations, on which AMD's math library builds.
define internal float @amdgcn.rcp.f32(float %x) {
  %y = fdiv float 1.0, %x
  ret float %y
}
define internal float @amdgcn.sqrt.f32(float %x) {
  %y = call float @llvm.sqrt.f32(float %x)
  ret float %y
}
define internal float @amdgcn.rsq.f32(float %x) {
  %root = call float @llvm.sqrt.f32(float %x)
  %y = fdiv float 1.0, %root
  ret float %y
}
define internal double @amdgcn.rcp.f64(double %x) {
  %y = fdiv double 1.0, %x
  ret double %y
}
define internal double @amdgcn.sqrt.f64(double %x) {
  %y = call double @llvm.sqrt.f64(double %x)
  ret double %y
}
define internal double @amdgcn.rsq.f64(double %x) {
  %root = call double @llvm.sqrt.f64(double %x)
  %y = fdiv double 1.0, %root
  ret double %y
}
define internal half @amdgcn.rcp.f16(half %x) {
  %y = fdiv half 1.0, %x
  ret half %y
}
define internal half @amdgcn.sqrt.f16(half %x) {
  %y = call half @llvm.sqrt.f16(half %x)
  ret half %y
}
define internal half @amdgcn.rsq.f16(half %x) {
  %root = call half @llvm.sqrt.f16(half %x)
  %y = fdiv half 1.0, %root
  ret half %y
}
define internal float @amdgcn.exp2.f32(float %x) {
  %y = call float @llvm.exp2.f32(float %x)
  ret float %y
}
define internal float @amdgcn.log.f32(float %x) {
  %y = call float @llvm.log2.f32(float %x)
  ret float %y
}
define internal void @amdgcn.sched.barrier(i32 %mask) {
  ret void
}
