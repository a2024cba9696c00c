#pragma once

namespace tilejit::cli {

// Reading a mapped file past its end raises SIGBUS, as does a failing disk. From now on that ends
// the process with a message that names the file, and with this exit status.
void ExitOnLostMapping(int status);

}  // namespace tilejit::cli
