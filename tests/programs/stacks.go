// Recurses until the runtime has moved the stack several times, then does so on goroutines that change threads.
package main

import (
	"fmt"
	"runtime"
	"sync"
	"time"
)

//go:noinline
func tLeaf() int {
	time.Sleep(2 * time.Millisecond)
	runtime.GC()
	return 1
}

//go:noinline
func tGrow(depth int) int {
	var ballast [64]int
	ballast[depth%64] = 1
	if depth == 1 {
		return tLeaf()
	}
	return tGrow(depth-1) + ballast[depth%64]
}

//go:noinline
func tWorker(sum *int, done *sync.WaitGroup) {
	defer done.Done()
	*sum = tGrow(50)
}

func main() {
	runtime.LockOSThread()
	fmt.Println(tGrow(1000))
	var done sync.WaitGroup
	sums := make([]int, 4)
	for worker := range sums {
		done.Add(1)
		go tWorker(&sums[worker], &done)
	}
	done.Wait()
	fmt.Println(sums)
}
