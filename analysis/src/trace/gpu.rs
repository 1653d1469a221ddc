//! GPUs, the work on their streams, and the host's calls that launch it and wait for it.

use rtrace_otf2::RegionRef;
use serde::{Deserialize, Serialize};

/// A GPU as one process uses it.
#[derive(PartialEq, Eq, Hash)]
pub struct Device {
    pub process: u32,
    pub name: String,
}

/// An archive has records for a copy, but no region. The analysis gives it one.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    ToDevice,
    FromDevice,
}

impl Direction {
    pub const ALL: [Self; 2] = [Self::ToDevice, Self::FromDevice];

    pub fn name(self) -> &'static str {
        match self {
            Self::ToDevice => "copy to device",
            Self::FromDevice => "copy from device",
        }
    }

    /// Tracers number their regions from 0, so these ids are free.
    pub fn region(self) -> RegionRef {
        RegionRef(u32::MAX - 1 - self as u32)
    }
}

/// What a call of a GPU's runtime does.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuRole {
    Launch,
    AsyncCopy,
    BlockingCopy,
    Synchronise,
}

impl GpuRole {
    /// Knows the names of CUDA's runtime and driver, of HIP and of OpenCL.
    pub fn of(name: &str) -> Option<Self> {
        // Score-P has this region around the synchronisations that it adds itself.
        if name == "DEVICE SYNCHRONIZE" {
            return Some(Self::Synchronise);
        }
        let call = ["cuda", "cu", "hip", "cl"].iter().find_map(|prefix| name.strip_prefix(prefix))?;
        Some(match call.split('_').next()? {
            "Launch" | "GraphLaunch" | "EnqueueNDRangeKernel" | "EnqueueTask" => Self::Launch,
            "EnqueueReadBuffer" | "EnqueueWriteBuffer" => Self::AsyncCopy,
            "Finish" | "WaitForEvents" | "Free" | "MemFree" => Self::Synchronise,
            call if call.contains("Launch") && call.contains("Kernel") => Self::Launch,
            call if call.starts_with("Memcpy") && call.ends_with("Async") => Self::AsyncCopy,
            call if call.starts_with("Memcpy") => Self::BlockingCopy,
            call if call.ends_with("Synchronize") => Self::Synchronise,
            _ => return None,
        })
    }

    pub fn waits(self) -> bool {
        matches!(self, Self::BlockingCopy | Self::Synchronise)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GpuCall {
    pub role: GpuRole,
    /// Score-P's `callsite id`, which a kernel shares with its launch.
    pub site: Option<u64>,
}

/// A kernel or a copy.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GpuWork {
    /// With its bytes. `None` for a kernel.
    pub copy: Option<(Direction, u64)>,
    pub site: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::GpuRole::{self, *};

    #[test]
    fn calls_are_known_by_their_names() {
        let known = [
            (Launch, "cudaLaunchKernel cuLaunchKernelEx cudaLaunchKernel_ptsz hipModuleLaunchKernel cudaGraphLaunch"),
            (AsyncCopy, "cudaMemcpyAsync cuMemcpyHtoDAsync_v2 hipMemcpy2DAsync clEnqueueReadBuffer"),
            (BlockingCopy, "cudaMemcpy cuMemcpyDtoH_v2 cudaMemcpyToSymbol"),
            (Synchronise, "cudaDeviceSynchronize cuStreamSynchronize hipEventSynchronize cudaFree clFinish"),
        ];
        for (role, names) in known {
            names.split(' ').for_each(|name| assert!(GpuRole::of(name) == Some(role), "{name}"));
        }
        let others = ["cudaLaunchHostFunc", "cudaFreeAsync", "cudaStreamWaitEvent", "cudaMalloc", "cu", "Memcpy"];
        others.into_iter().for_each(|name| assert!(GpuRole::of(name).is_none(), "{name}"));
    }
}
