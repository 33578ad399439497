/* Each rank prints its number, the sum of all ranks, and how many share its host's name.
 * With the word `exit` or `abort`, rank 2 gives up first. With `save`, all first wait for SIGTERM. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t is_told;
static void hear(int number) { is_told = number; }

int main(int count, char **words) {
    char own[64] = "", all[64][64];
    int rank, size, sum, near = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (count > 1 && !strcmp(words[1], "save")) {
        signal(SIGTERM, hear);
        MPI_Barrier(MPI_COMM_WORLD);
        fclose(fopen("begun", "w"));
        while (!is_told) usleep(10000);
        for (int each = 0; each < 4; each++) sleep(1); /* The work of saving */
    } else if (count > 1 && rank == 2) {
        return strcmp(words[1], "abort") ? 3 : MPI_Abort(MPI_COMM_WORLD, 4);
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(own, sizeof own - 1);
    MPI_Allgather(own, sizeof own, MPI_CHAR, all, sizeof own, MPI_CHAR, MPI_COMM_WORLD);
    for (int each = 0; each < size; each++) near += !strcmp(own, all[each]);
    printf("rank %d of %d, sum %d, %d on its host\n", rank, size, sum, near);
    return MPI_Finalize();
}
