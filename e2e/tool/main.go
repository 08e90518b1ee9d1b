// Command tool prints the path of each named test program, building it if need be.
package main

import (
	"fmt"
	"os"

	"github.com/plumb-vpa/plumb/e2e/cluster"
)

func main() {
	program := cluster.NewProgram()
	defer program.Close()
	for _, name := range os.Args[1:] {
		fmt.Println(cluster.Tool(program, name))
	}
}
