//! OTF2's references and enumerations. Each has its own type, so that arguments cannot be mixed up.

use otf2_sys::*;

/// Converts a value to the C type that libotf2 takes.
pub(crate) trait Raw {
    type C;
    fn raw(self) -> Self::C;
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl Raw for $type {
            type C = Self;
            fn raw(self) -> Self {
                self
            }
        }
    )*};
}
plain!(u32, u64, i64);

macro_rules! newtypes {
    ($($name:ident($raw:ty) { $($constant:ident = $value:expr),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub $raw);

        impl $name {
            $(pub const $constant: Self = Self($value as $raw);)*
        }

        impl Raw for $name {
            type C = $raw;
            fn raw(self) -> $raw {
                self.0
            }
        }
    )*};
}

macro_rules! flags {
    ($($name:ident),*) => {$(
        impl $name {
            /// Adds `flag` if `condition` is true.
            #[must_use]
            pub fn with(self, flag: Self, condition: bool) -> Self {
                if condition { Self(self.0 | flag.0) } else { self }
            }

            pub fn has(self, flag: Self) -> bool {
                self.0 & flag.0 != 0
            }
        }
    )*};
}
flags!(SyncLevel, CreationFlags, StatusFlags, IoFlags);

newtypes! {
    StringRef(u32) { NONE = u32::MAX }
    AttributeRef(u32) {}
    NodeRef(u32) { NONE = u32::MAX }
    LocationGroupRef(u32) { NONE = u32::MAX }
    LocationRef(u64) {}
    RegionRef(u32) {}
    MetricRef(u32) {}
    MetricMemberRef(u32) {}
    ParameterRef(u32) {}
    GroupRef(u32) {}
    CommRef(u32) { NONE = u32::MAX }
    WindowRef(u32) {}
    IoParadigmRef(u8) {}
    FileRef(u32) {}
    IoHandleRef(u32) { NONE = u32::MAX }
    CallingContextRef(u32) { NONE = u32::MAX }
    SourceLineRef(u32) { NONE = u32::MAX }

    Root(u32) {
        NONE = OTF2_COLLECTIVE_ROOT_NONE,
        SELF = OTF2_COLLECTIVE_ROOT_SELF,
        THIS_GROUP = OTF2_COLLECTIVE_ROOT_THIS_GROUP
    }
    Type(u8) {
        UINT64 = OTF2_TYPE_UINT64,
        INT64 = OTF2_TYPE_INT64,
        DOUBLE = OTF2_TYPE_DOUBLE,
        STRING = OTF2_TYPE_STRING,
        CALLING_CONTEXT = OTF2_TYPE_CALLING_CONTEXT
    }
    Measurement(u8) { ON = OTF2_MEASUREMENT_ON, OFF = OTF2_MEASUREMENT_OFF }
    MetricType(u8) { OTHER = OTF2_METRIC_TYPE_OTHER, USER = OTF2_METRIC_TYPE_USER }
    MetricMode(u8) { SINCE_START = OTF2_METRIC_ACCUMULATED_START, FROM_NOW_ON = OTF2_METRIC_ABSOLUTE_NEXT }
    Occurrence(u8) { WITH_REGIONS = OTF2_METRIC_SYNCHRONOUS, ANY_TIME = OTF2_METRIC_ASYNCHRONOUS }
    Paradigm(u8) {
        MPI = OTF2_PARADIGM_MPI,
        PTHREAD = OTF2_PARADIGM_PTHREAD,
        OPEN_MP = OTF2_PARADIGM_OPENMP,
        CUDA = OTF2_PARADIGM_CUDA,
        HIP = OTF2_PARADIGM_HIP,
        OPEN_CL = OTF2_PARADIGM_OPENCL,
        COMPILER = OTF2_PARADIGM_COMPILER,
        USER = OTF2_PARADIGM_USER,
        SAMPLING = OTF2_PARADIGM_SAMPLING,
        TRACER = OTF2_PARADIGM_MEASUREMENT_SYSTEM,
        NONE = OTF2_PARADIGM_NONE
    }
    ParadigmClass(u8) {
        PROCESS = OTF2_PARADIGM_CLASS_PROCESS,
        THREAD_CREATE_WAIT = OTF2_PARADIGM_CLASS_THREAD_CREATE_WAIT,
        THREAD_FORK_JOIN = OTF2_PARADIGM_CLASS_THREAD_FORK_JOIN
    }
    NameTemplate(u8) { COMM = OTF2_PARADIGM_PROPERTY_COMM_NAME_TEMPLATE, WINDOW = OTF2_PARADIGM_PROPERTY_RMA_WIN_NAME_TEMPLATE }
    Domain(u8) { MACHINE = OTF2_SYSTEM_TREE_DOMAIN_MACHINE, SHARED_MEMORY = OTF2_SYSTEM_TREE_DOMAIN_SHARED_MEMORY }
    GroupType(u8) {
        LOCATIONS = OTF2_GROUP_TYPE_COMM_LOCATIONS,
        MEMBERS = OTF2_GROUP_TYPE_COMM_GROUP,
        SELF = OTF2_GROUP_TYPE_COMM_SELF
    }
    CommFlags(u32) { NONE = OTF2_COMM_FLAG_NONE, CREATE_DESTROY_EVENTS = OTF2_COMM_FLAG_CREATE_DESTROY_EVENTS }
    RegionRole(u8) {
        FUNCTION = OTF2_REGION_ROLE_FUNCTION,
        CODE = OTF2_REGION_ROLE_CODE,
        TASK = OTF2_REGION_ROLE_TASK,
        LOOP = OTF2_REGION_ROLE_LOOP,
        PARALLEL = OTF2_REGION_ROLE_PARALLEL,
        IMPLICIT_BARRIER = OTF2_REGION_ROLE_IMPLICIT_BARRIER,
        POINT_TO_POINT = OTF2_REGION_ROLE_POINT2POINT,
        BARRIER = OTF2_REGION_ROLE_BARRIER,
        ONE_TO_ALL = OTF2_REGION_ROLE_COLL_ONE2ALL,
        ALL_TO_ONE = OTF2_REGION_ROLE_COLL_ALL2ONE,
        ALL_TO_ALL = OTF2_REGION_ROLE_COLL_ALL2ALL,
        OTHER_COLLECTIVE = OTF2_REGION_ROLE_COLL_OTHER,
        RMA = OTF2_REGION_ROLE_RMA,
        FILE_IO = OTF2_REGION_ROLE_FILE_IO,
        FILE_METADATA = OTF2_REGION_ROLE_FILE_IO_METADATA,
        WRAPPER = OTF2_REGION_ROLE_WRAPPER,
        TASK_WAIT = OTF2_REGION_ROLE_TASK_WAIT,
        CRITICAL = OTF2_REGION_ROLE_CRITICAL,
        CRITICAL_BLOCK = OTF2_REGION_ROLE_CRITICAL_SBLOCK,
        ORDERED = OTF2_REGION_ROLE_ORDERED,
        ORDERED_BLOCK = OTF2_REGION_ROLE_ORDERED_SBLOCK,
        ARTIFICIAL = OTF2_REGION_ROLE_ARTIFICIAL
    }
    CollectiveOp(u8) {
        BARRIER = OTF2_COLLECTIVE_OP_BARRIER,
        BCAST = OTF2_COLLECTIVE_OP_BCAST,
        GATHER = OTF2_COLLECTIVE_OP_GATHER,
        GATHERV = OTF2_COLLECTIVE_OP_GATHERV,
        SCATTER = OTF2_COLLECTIVE_OP_SCATTER,
        SCATTERV = OTF2_COLLECTIVE_OP_SCATTERV,
        ALLGATHER = OTF2_COLLECTIVE_OP_ALLGATHER,
        ALLGATHERV = OTF2_COLLECTIVE_OP_ALLGATHERV,
        ALLTOALL = OTF2_COLLECTIVE_OP_ALLTOALL,
        ALLTOALLV = OTF2_COLLECTIVE_OP_ALLTOALLV,
        ALLTOALLW = OTF2_COLLECTIVE_OP_ALLTOALLW,
        ALLREDUCE = OTF2_COLLECTIVE_OP_ALLREDUCE,
        REDUCE = OTF2_COLLECTIVE_OP_REDUCE,
        REDUCE_SCATTER = OTF2_COLLECTIVE_OP_REDUCE_SCATTER,
        REDUCE_SCATTER_BLOCK = OTF2_COLLECTIVE_OP_REDUCE_SCATTER_BLOCK,
        SCAN = OTF2_COLLECTIVE_OP_SCAN,
        EXSCAN = OTF2_COLLECTIVE_OP_EXSCAN,
        CREATE = OTF2_COLLECTIVE_OP_CREATE_HANDLE,
        DESTROY = OTF2_COLLECTIVE_OP_DESTROY_HANDLE,
        CREATE_AND_ALLOCATE = OTF2_COLLECTIVE_OP_CREATE_HANDLE_AND_ALLOCATE,
        DESTROY_AND_DEALLOCATE = OTF2_COLLECTIVE_OP_DESTROY_HANDLE_AND_DEALLOCATE
    }
    SyncLevel(u32) { NONE = OTF2_RMA_SYNC_LEVEL_NONE, PROCESS = OTF2_RMA_SYNC_LEVEL_PROCESS, MEMORY = OTF2_RMA_SYNC_LEVEL_MEMORY }
    SyncType(u8) { MEMORY = OTF2_RMA_SYNC_TYPE_MEMORY }
    LockType(u8) { EXCLUSIVE = OTF2_LOCK_EXCLUSIVE, SHARED = OTF2_LOCK_SHARED }
    AtomicType(u8) {
        ACCUMULATE = OTF2_RMA_ATOMIC_TYPE_ACCUMULATE,
        FETCH_AND_ACCUMULATE = OTF2_RMA_ATOMIC_TYPE_FETCH_AND_ACCUMULATE,
        COMPARE_AND_SWAP = OTF2_RMA_ATOMIC_TYPE_COMPARE_AND_SWAP
    }
    AccessMode(u8) {
        READ_ONLY = OTF2_IO_ACCESS_MODE_READ_ONLY,
        WRITE_ONLY = OTF2_IO_ACCESS_MODE_WRITE_ONLY,
        READ_WRITE = OTF2_IO_ACCESS_MODE_READ_WRITE
    }
    CreationFlags(u32) {
        NONE = OTF2_IO_CREATION_FLAG_NONE,
        CREATE = OTF2_IO_CREATION_FLAG_CREATE,
        EXCLUSIVE = OTF2_IO_CREATION_FLAG_EXCLUSIVE,
        TRUNCATE = OTF2_IO_CREATION_FLAG_TRUNCATE,
        DIRECTORY = OTF2_IO_CREATION_FLAG_DIRECTORY,
        NO_SEEK = OTF2_IO_CREATION_FLAG_NO_SEEK,
        UNIQUE = OTF2_IO_CREATION_FLAG_UNIQUE
    }
    StatusFlags(u32) {
        NONE = OTF2_IO_STATUS_FLAG_NONE,
        APPEND = OTF2_IO_STATUS_FLAG_APPEND,
        DATA_SYNC = OTF2_IO_STATUS_FLAG_DATA_SYNC,
        DELETE_ON_CLOSE = OTF2_IO_STATUS_FLAG_DELETE_ON_CLOSE
    }
    IoMode(u8) { READ = OTF2_IO_OPERATION_MODE_READ, WRITE = OTF2_IO_OPERATION_MODE_WRITE, FLUSH = OTF2_IO_OPERATION_MODE_FLUSH }
    Whence(u8) {}
    IoFlags(u32) {
        NONE = OTF2_IO_OPERATION_FLAG_NONE,
        NON_BLOCKING = OTF2_IO_OPERATION_FLAG_NON_BLOCKING,
        COLLECTIVE = OTF2_IO_OPERATION_FLAG_COLLECTIVE
    }
}

/// OTF2's values for "not known" in a field of each type.
pub const UNDEFINED_U32: u32 = u32::MAX;
pub const UNDEFINED_U64: u64 = u64::MAX;
pub const UNDEFINED_I64: i64 = i64::MIN;
