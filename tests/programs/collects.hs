-- Collects garbage, and prints how often the runtime has done so.
import Control.Monad (replicateM_)
import GHC.Stats (gcs, getRTSStats)
import System.Mem (performGC)

main :: IO ()
main = do
  replicateM_ 5 performGC
  getRTSStats >>= putStrLn . ("collections " ++) . show . gcs
