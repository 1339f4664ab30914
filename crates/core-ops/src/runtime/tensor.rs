//! A typed view of device memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use crate::hal::{DevicePtr, OPERAND_ALIGNMENT};
use crate::runtime::memory::Buffer;
use crate::{DType, Layout};

/// A view of a shared buffer. Every element lies inside the buffer. It is one pointer, since the
/// deferred graph passes each on many times.
#[derive(Clone)]
pub struct Tensor(Arc<View>);

struct View {
    buffer: Arc<Buffer>,
    layout: Arc<Layout>,
    dtype: DType,
    /// What its elements are, where a kernel moves them as bits.
    meaning: DType,
}

impl Tensor {
    pub(crate) fn new(buffer: Arc<Buffer>, layout: Layout, dtype: DType) -> Self {
        Self::checked(View { buffer, layout: layout.into(), dtype, meaning: dtype })
    }

    /// A view that was checked against a buffer of the same size.
    pub(crate) fn fitting(buffer: Arc<Buffer>, layout: Arc<Layout>, dtype: DType) -> Self {
        debug_assert!(layout.fits(buffer.bytes() / dtype.size()));
        Self(Arc::new(View { buffer, layout, dtype, meaning: dtype }))
    }

    fn checked(view: View) -> Self {
        let View { buffer, layout, dtype, .. } = &view;
        assert!(layout.fits(buffer.bytes() / dtype.size()), "{layout:?} leaves its buffer");
        Self(Arc::new(view))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Where the elements lie.
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub(crate) fn shared_layout(&self) -> &Arc<Layout> {
        &self.0.layout
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.layout.shape()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.layout.len()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.0.layout.is_empty()
    }

    /// Another view of the same memory.
    pub fn view(&self, change: impl FnOnce(&Layout) -> Layout) -> Self {
        Self::checked(View {
            buffer: self.0.buffer.clone(),
            layout: change(&self.0.layout).into(),
            ..*self.0
        })
    }

    /// A view under another shape, if one exists.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        self.0.layout.reshape(shape).map(|layout| self.view(|_| layout))
    }

    /// The same bits as another type of the same size.
    pub fn reinterpreted(&self, dtype: DType) -> Self {
        assert_eq!(dtype.size(), self.0.dtype.size());
        if dtype == self.0.dtype {
            return self.clone();
        }
        Self::fitting(self.0.buffer.clone(), self.0.layout.clone(), dtype)
    }

    /// Its elements as unsigned integers, so that one kernel moves every type of their size.
    pub(crate) fn as_bits(&self) -> Self {
        let dtype = match self.dtype().size() {
            1 => DType::U8,
            2 => DType::U16,
            4 => DType::U32,
            _ => DType::U64,
        };
        let (buffer, layout) = (self.0.buffer.clone(), self.0.layout.clone());
        Self(Arc::new(View { buffer, layout, dtype, ..*self.0 }))
    }

    /// The type that it had before [`Self::as_bits`].
    pub(crate) fn meaning(&self) -> DType {
        self.0.meaning
    }

    /// The address of the element whose indices are all zero.
    pub fn address(&self) -> DevicePtr {
        self.0.buffer.address() + (self.0.layout.offset() * self.0.dtype.size()) as u64
    }

    /// Whether the elements may be overwritten: nothing else sees them, and none is repeated.
    pub fn is_writable(&self) -> bool {
        self.owners() == 1
            && !self.has_unsigned_zeros()
            && self.len() == self.buffer_len()
            && self.0.layout.is_dense()
    }

    /// Its clones, itself included, and the other views of its buffer.
    pub fn owners(&self) -> usize {
        Arc::strong_count(&self.0) + Arc::strong_count(&self.0.buffer) - 1
    }

    /// Whether nothing but these handles, which share a buffer, keeps that alive.
    pub(crate) fn are_all_owners<'t>(handles: impl Iterator<Item = &'t Self>) -> bool {
        let mut views: SmallVec<[_; 2]> = handles.map(|it| &it.0).collect();
        views.sort_unstable_by_key(|it| Arc::as_ptr(it));
        let mut clones = views.chunk_by(|one, other| Arc::ptr_eq(one, other));
        Arc::strong_count(&views[0].buffer) == clones.clone().count()
            && clones.all(|it| Arc::strong_count(it[0]) == it.len())
    }

    /// Whether its buffer was made for the result of a concatenation.
    pub(crate) fn is_joined(&self) -> bool {
        self.0.buffer.is_joined.load(Relaxed)
    }

    /// Whether its buffer has been part of a kept [join](crate::ops::concat::join) since it was last written.
    pub fn is_joined_weight(&self) -> bool {
        self.0.buffer.history.is_joined_weight.load(Relaxed)
    }

    /// Whether a graph's replay may write its buffer, so that no copy of it can be kept.
    pub fn is_volatile(&self) -> bool {
        self.0.buffer.history.is_volatile()
    }

    /// Whether a -0.0 in its memory stands for 0.0, as in the result of a vendor's relu. Products
    /// ignore the sign, and generated kernels and reads clear it.
    pub fn has_unsigned_zeros(&self) -> bool {
        self.0.buffer.has_unsigned_zeros.load(Relaxed)
    }

    /// Makes [`Self::has_unsigned_zeros`] true of a new result, and of all its views.
    pub(crate) fn mark_unsigned_zeros(&self) {
        self.0.buffer.has_unsigned_zeros.store(true, Relaxed);
    }

    /// The same, if this new result took its zeros bit for bit from such a `source`.
    pub fn inherit_unsigned_zeros(&self, source: &Self) {
        if source.has_unsigned_zeros() {
            self.mark_unsigned_zeros();
        }
    }

    /// Whether both are views of one buffer.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.buffer, &other.0.buffer)
    }

    /// The bytes that it keeps alive.
    pub fn buffer_bytes(&self) -> usize {
        self.0.buffer.bytes()
    }

    /// How many buffers its device made before this one.
    pub fn buffer_serial(&self) -> u64 {
        self.0.buffer.serial
    }

    pub(crate) fn is_aligned(&self) -> bool {
        self.address().is_multiple_of(OPERAND_ALIGNMENT as u64)
    }

    /// Whether it can stand for a new tensor of this layout.
    pub(crate) fn is_arranged_as(&self, layout: &Layout) -> bool {
        self.0.layout.same_steps(layout) && self.is_aligned()
    }

    pub(crate) fn buffer(&self) -> &Arc<Buffer> {
        &self.0.buffer
    }

    /// Elements in the whole buffer.
    pub(crate) fn buffer_len(&self) -> usize {
        self.0.buffer.bytes() / self.0.dtype.size()
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.0.dtype, self.0.layout)
    }
}
